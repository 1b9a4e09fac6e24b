// --use-service-account-credentials: each loop acts as the kube-system account that Kubernetes grants its rights to.
import { describeError } from "../../shared/errors.ts";
import { apiPath, isStatus, type KubeClient } from "../../shared/kube/client.ts";
import { createKubeClient, type ClientOptions } from "../../shared/kube/connect.ts";
import { credentialSource } from "../../shared/kube/credentials.ts";
import { issuedCredentials, type Issued } from "../../shared/kube/issued-credentials.ts";
import type { Access, CredentialSource } from "../../shared/kube/settings.ts";
import { openTransport, type Transport, type TransportOptions } from "../../shared/kube/transport.ts";
import type { Logger } from "../../shared/log.ts";

const ACCOUNTS = "/api/v1/namespaces/kube-system/serviceaccounts";
const TOKEN_SECONDS = 3600;
const ISSUE_TIMEOUT_MS = 30_000;
/** How long an account that gets no token is not tried again. */
const REFUSAL_MS = 60_000;

export type LoopAccount = "service-controller" | "route-controller" | "node-controller";

export interface AccountsSetup extends ClientOptions, TransportOptions {
  readonly access: Access;
  readonly provider: string;
  readonly log: Logger;
}

/** The process's own client, and one for each loop. */
export async function connectAccounts(setup: AccountsSetup) {
  const { access, provider, userAgent, log } = setup;
  const ownSource = await credentialSource(access);
  const own = await openTransport(access, ownSource, setup);
  const kube = createKubeClient(own, setup);

  /** What the account may not do is done as the process itself, which is all that some installations allow. */
  async function actingAs(name: string): Promise<Transport> {
    let refusedUntil = -Infinity;
    const tokens = issuedCredentials(() =>
      issueToken(kube, name).catch((error: unknown) => {
        if (!isStatus(error, 403)) throw error;
        if (refusedUntil === -Infinity)
          log.warn(`Cannot act as ${name}, so the controller's own account is used: ${describeError(error)}`);
        refusedUntil = performance.now() + REFUSAL_MS;
        throw error;
      }),
    );
    // The process's client certificate is left out: it would outrank the token.
    const source: CredentialSource = {
      current: async (signal) => ({
        ca: (await ownSource.current(signal)).ca,
        ...(await tokens.current(signal)),
      }),
      expire: (refused) => tokens.expire(refused),
    };
    const theirs = await openTransport({ cluster: access.cluster, account: {} }, source, {
      ...setup,
      userAgent: `${userAgent} ${name}`,
    });
    return (request) =>
      performance.now() < refusedUntil
        ? own(request)
        : theirs(request).catch((error: unknown) => {
            if (!isStatus(error, 403)) throw error;
            return own(request);
          });
  }

  const cloud = await actingAs(`${provider}-cloud-provider`);
  const clientOf = async (name: LoopAccount): Promise<KubeClient> => {
    const loop = await actingAs(name);
    // As in Go, lists and watches are the process's own, and a cloud takes its locks as itself.
    const route = (path: string) =>
      path.includes("?") ? own : path.startsWith("/apis/coordination.") ? cloud : loop;
    return createKubeClient((request) => route(request.path)(request), setup);
  };
  const accounts: Record<LoopAccount, KubeClient> = {
    "service-controller": await clientOf("service-controller"),
    "route-controller": await clientOf("route-controller"),
    "node-controller": await clientOf("node-controller"),
  };
  return { kube, accounts };
}

async function issueToken(kube: KubeClient, name: string): Promise<Issued> {
  const signal = AbortSignal.timeout(ISSUE_TIMEOUT_MS);
  const request = () =>
    kube.create<{ spec: { expirationSeconds?: number }; status: { token: string } }>(
      ACCOUNTS + apiPath`/${name}/token`,
      { spec: { expirationSeconds: TOKEN_SECONDS } },
      signal,
    );
  const { spec, status } = await request().catch(async (error: unknown) => {
    if (!isStatus(error, 404)) throw error;
    await kube.create(ACCOUNTS, { metadata: { name } }, signal).catch((refusal: unknown) => {
      if (!isStatus(refusal, 409)) throw refusal;
    });
    return request();
  });
  // The API server may shorten its life.
  const until = Date.now() + (spec.expirationSeconds ?? TOKEN_SECONDS) * 800;
  return { credentials: { authorization: `Bearer ${status.token}` }, until };
}
