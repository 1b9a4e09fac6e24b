// Whose name an image is pulled in, and that identity's token.
import { isIPv6 } from "node:net";
import type { AzureConfig, Environment } from "../../../shared/azure/config/config.ts";
import { jsonOf, proxiedHttp, type Http } from "../../../shared/azure/http.ts";
import { UsageError } from "../../../shared/errors.ts";
import { parseQuietly } from "../../../shared/json.ts";
import { quote } from "../../../shared/text.ts";
import { readPemFile } from "../../../shared/user-file.ts";
import { textAt } from "../untrusted.ts";
import type { Request } from "./protocol.ts";
import type { Registry } from "./registries.ts";
import { call, PassingError, persist, type Call } from "./requests.ts";

/** The same in every cloud. */
const AUDIENCE = "https://containerregistry.azure.net";
const CLIENT_ANNOTATION = "kubernetes.azure.com/acr-client-id";
const TENANT_ANNOTATION = "kubernetes.azure.com/acr-tenant-id";

/** AKS's identity bindings: the API server gives out the tokens, under another name. */
export interface Binding {
  readonly serverName: string;
  readonly address: string;
  readonly caFile: string;
  readonly defaultClientId: string;
}

interface PodIdentity {
  readonly clientId: string;
  readonly tenant: string;
  readonly assertion: string;
}

export type TokenIdentity =
  | { readonly kind: "managed identity"; readonly clientId: string }
  | ({ readonly kind: "federated identity" } & PodIdentity)
  | ({ readonly kind: "identity binding"; readonly binding: Binding } & PodIdentity);

export type Identity = TokenIdentity | { readonly kind: "client secret" };

export interface AccessToken {
  readonly token: string;
  /** The one that issued it. */
  readonly tenant: string;
}

/** A pod that asks for its own identity never gets the node's. Only a mirror is always the node's affair. */
export function chooseIdentity(
  config: AzureConfig,
  request: Request,
  registry: Registry,
  binding: Binding | undefined,
): Identity {
  if (registry.source || !(binding || request.token)) {
    return config.useManagedIdentityExtension
      ? { kind: "managed identity", clientId: config.userAssignedIdentityID }
      : { kind: "client secret" };
  }
  if (!request.token) {
    throw new UsageError(
      "--ib-sni-name needs the pod's token, and the request has none. Set tokenAttributes in the kubelet's CredentialProviderConfig",
    );
  }
  const clientId = textAt(request.annotations, CLIENT_ANNOTATION).trim() || (binding?.defaultClientId ?? "");
  const tenant = textAt(request.annotations, TENANT_ANNOTATION).trim();
  const missing = [
    ...(clientId ? [] : [CLIENT_ANNOTATION]),
    ...(tenant || binding ? [] : [TENANT_ANNOTATION]),
  ];
  if (missing.length > 0) {
    throw new UsageError(
      `the pod's service account lacks the annotation ${missing.join(" and ")}. Add it there, and to the kubelet's tokenAttributes`,
    );
  }
  // It goes into a URL's path.
  if (!/^([a-z0-9][a-z0-9.-]*)?$/i.test(tenant)) {
    throw new UsageError(
      `${TENANT_ANNOTATION} is ${quote(tenant)}, but must be a tenant's ID or domain name`,
    );
  }
  const pod = { clientId, tenant, assertion: request.token };
  return binding ? { kind: "identity binding", binding, ...pod } : { kind: "federated identity", ...pod };
}

export interface Cloud {
  readonly config: AzureConfig;
  readonly env: Environment;
  readonly http: Http;
  readonly login: string;
}

export async function accessToken(
  identity: TokenIdentity,
  cloud: Cloud,
  signal: AbortSignal,
): Promise<AccessToken> {
  const { tenantId } = cloud.config;
  switch (identity.kind) {
    case "managed identity":
      return { token: await managedToken(cloud, signal), tenant: tenantId };
    case "federated identity": {
      const url = new URL(`${cloud.login.replace(/\/+$/, "")}/${identity.tenant}/oauth2/v2.0/token`);
      return { token: await podToken(cloud.http, { url }, identity, signal), tenant: identity.tenant };
    }
    case "identity binding": {
      const { serverName, address, caFile } = identity.binding;
      const url = new URL(`https://${serverName}/`);
      const name = url.hostname;
      url.hostname = isIPv6(address) ? `[${address}]` : address;
      // With no environment, there is no proxy.
      const http = proxiedHttp(
        {},
        { serverName: name, ca: readPemFile(caFile, "the cluster's certificate authority") },
      );
      const token = await podToken(http, { url, headers: { host: serverName } }, identity, signal);
      return { token, tenant: issuerOf(token) || identity.tenant || tenantId };
    }
  }
}

async function managedToken(cloud: Cloud, signal: AbortSignal): Promise<string> {
  // The library is slow to load, and no other identity needs it.
  const { signIn, SignInError } = await import("../../../shared/azure/auth/credentials.ts");
  const once = () =>
    signIn({ ...cloud, tenant: cloud.config.tenantId, audience: AUDIENCE }).catch((error: unknown) => {
      throw error instanceof SignInError && !error.refused ? new PassingError(error.message) : error;
    });
  return (await persist(once, signal)).token;
}

async function podToken(
  http: Http,
  target: Pick<Call, "url" | "headers">,
  { clientId, assertion }: PodIdentity,
  signal: AbortSignal,
): Promise<string> {
  const form = {
    grant_type: "client_credentials",
    client_id: clientId,
    client_assertion: assertion,
    client_assertion_type: "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    scope: `${AUDIENCE}/.default`,
  };
  const reply = await call(http, { ...target, form, secret: assertion, expected: 200 }, signal);
  const token = textAt(jsonOf(reply), "access_token");
  if (!token) throw new Error(`${target.url.host} answered 200 with no access_token`);
  return token;
}

function issuerOf(token: string): string {
  return textAt(parseQuietly(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()), "tid");
}
