// The secure port: health for the kubelet, and metrics for those whom the API server allows.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import { TLSSocket, type PeerCertificate } from "node:tls";
import { isDeepStrictEqual } from "node:util";
import { describeError, errorCode, UsageError } from "../errors.ts";
import { isStatus, type KubeClient } from "../kube/client.ts";
import { connectKube } from "../kube/connect.ts";
import type { Logger } from "../log.ts";
import { AccessReviews, ANONYMOUS, type User } from "./access.ts";
import type { ServingFlags } from "./flags.ts";
import { tlsSource } from "./tls.ts";

const CERTIFICATE_CHECK_MS = 10_000;
const METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8";

export interface ServingOptions {
  readonly flags: ServingFlags;
  /** Names the files in --cert-dir: "cloud-controller-manager". */
  readonly program: string;
  readonly kube: KubeClient;
  readonly log: Logger;
  /** Why the program is not ready, or undefined. Anyone may read the answer. */
  readonly notReady: () => string | undefined;
  /** In Prometheus' text format. */
  readonly metrics: () => string | Promise<string>;
  /** With no --client-ca-file, client certificates that the API server knows are known here too. */
  readonly trustsClusterCa?: boolean;
}

type Answer = readonly [status: number, text: string, type?: string];

/** Resolves once it listens, and serves until `signal` aborts. With --secure-port=0 it does nothing. */
export async function serve(options: ServingOptions, signal: AbortSignal): Promise<void> {
  const { flags, log } = options;
  const { "secure-port": port, "bind-address": address } = flags;
  if (port === 0) return;
  const readTls = tlsSource(flags, options.program);
  let tls = readTls();
  const answer = await createRouter(options);
  const ownCa = flags["client-ca-file"] !== "";
  const clients = { requestCert: ownCa || options.trustsClusterCa, rejectUnauthorized: false };
  const server = createServer({ ...tls, ...clients }, (request, response) => {
    void answer(request)
      .catch((error: unknown): Answer => [500, describeError(error)])
      .then(([status, text, type = "text/plain; charset=utf-8"]) => {
        response.writeHead(status, { "content-type": type, "x-content-type-options": "nosniff" }).end(text);
      });
  });
  try {
    // As in Go, 0.0.0.0 means both families; Node does that when it is given no address.
    await once(server.listen({ port, host: address === "0.0.0.0" ? undefined : address }), "listening");
  } catch (error) {
    const reason = errorCode(error) === "EADDRINUSE" ? "the port is in use" : describeError(error);
    throw new UsageError(
      `cannot listen on ${address}:${port}: ${reason}. Change --secure-port or --bind-address`,
    );
  }
  server.on("error", (error) => log.warn(`The secure port failed: ${describeError(error)}`));

  let clusterCa: string | undefined;
  const refresh = async () => {
    if (options.trustsClusterCa && !ownCa) clusterCa ??= await readClusterCa(options.kube, signal);
    try {
      const next = { ...readTls(), ...(clusterCa && { ca: clusterCa }) };
      if (!isDeepStrictEqual(next, tls)) server.setSecureContext((tls = next));
    } catch (error) {
      log.warn(`Keeping the previous serving certificate: ${describeError(error)}`);
    }
  };
  void refresh();
  const rotation = setInterval(() => void refresh(), CERTIFICATE_CHECK_MS);
  signal.addEventListener("abort", () => {
    clearInterval(rotation);
    server.close().closeAllConnections();
  });
}

/** Empty if there is none that we may read, and undefined if the API server did not say. */
function readClusterCa(kube: KubeClient, signal: AbortSignal): Promise<string | undefined> {
  const path = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
  return kube.get<{ data?: Record<string, string> }>(path, signal).then(
    ({ data }) => data?.["client-ca-file"] ?? "",
    (error: unknown) => (isStatus(error, 403, 404) ? "" : undefined),
  );
}

async function createRouter(options: ServingOptions): Promise<(request: IncomingMessage) => Promise<Answer>> {
  const { flags, log, program } = options;
  const reviewer = async (kubeconfig: string) =>
    kubeconfig ? connectKube({ kubeconfig, qps: 20, burst: 30, userAgent: program }) : options.kube.fork();
  const reviews = new AccessReviews({
    authentication: await reviewer(flags["authentication-kubeconfig"]),
    authorization: await reviewer(flags["authorization-kubeconfig"]),
  });
  const isOpen = (path: string) =>
    flags["authorization-always-allow-paths"].some((pattern) =>
      pattern.endsWith("*") ? path.startsWith(pattern.slice(0, -1)) : path === pattern,
    );
  const alive = (): Answer => [200, "ok"];
  const ready = (): Answer => {
    const reason = options.notReady();
    return reason === undefined ? [200, "ok"] : [503, reason];
  };
  const metrics = async (): Promise<Answer> => [200, await options.metrics(), METRICS_TYPE];
  const routes = new Map<string, () => Answer | Promise<Answer>>([
    ["/healthz", alive],
    ["/livez", alive],
    ["/readyz", ready],
    ["/metrics", metrics],
    ["/metrics/v2", metrics],
  ]);
  let lastFailure = "";

  return async (request) => {
    const path = request.url?.split("?")[0] ?? "";
    const route = routes.get(path);
    if (!route) return [404, "Not found"];
    if (request.method !== "GET" && request.method !== "HEAD") return [405, "Method not allowed"];
    if (isOpen(path)) return route();
    const caller = callerOf(request);
    const decision = await reviews.decide(caller, path).catch((error: unknown) => {
      const failure = describeError(error);
      if (failure !== lastFailure) {
        log.warn(`Cannot check who may read ${path}. Bind this account to system:auth-delegator: ${failure}`);
      }
      lastFailure = failure;
      return undefined;
    });
    if (decision === "allowed") return route();
    if (decision === "unauthenticated") return [401, "Unauthorized"];
    if (decision === "forbidden" || caller === ANONYMOUS) {
      return [403, `Forbidden: this needs the token of an account that may get the non-resource URL ${path}`];
    }
    return [500, "The credentials could not be checked. The program's log says why"];
  };
}

function callerOf(request: IncomingMessage): string | User {
  const { socket } = request;
  // A resumed TLS 1.3 session counts as authorized even if it never showed a certificate.
  const certificate: Partial<PeerCertificate> =
    socket instanceof TLSSocket && socket.authorized ? socket.getPeerCertificate() : {};
  const { CN, O = [] } = certificate.subject ?? {};
  if (typeof CN === "string") return { username: CN, groups: [O, "system:authenticated"].flat() };
  return /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1] ?? ANONYMOUS;
}
