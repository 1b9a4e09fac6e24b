import type { Readable } from "node:stream";

/** The API server's refusal. `status` is the HTTP status. */
export class KubeError extends Error {
  override readonly name = "KubeError";
  readonly status: number;
  /** Set if the server is busy and has said when to come back. */
  readonly retryAfterMs: number | undefined;

  constructor(status: number, message: string, retryAfterMs?: number) {
    super(message);
    this.retryAfterMs = retryAfterMs;
    this.status = status;
  }
}

export function isStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** Requests to the API server. Paths come from `apiPath`. Nothing here retries, except once for a rotated token. */
export interface KubeClient {
  get<T>(path: string, signal: AbortSignal): Promise<T>;
  create<T>(path: string, body: unknown, signal: AbortSignal): Promise<T>;
  replace<T>(path: string, body: unknown, signal: AbortSignal): Promise<T>;
  patch<T>(
    path: string,
    kind: "strategic" | "merge" | "json",
    body: unknown,
    signal: AbortSignal,
  ): Promise<T>;
  delete(path: string, options: unknown, signal: AbortSignal): Promise<void>;
  /** A GET whose reply is read as it arrives. It fails if the server is silent for `idleMs`. */
  stream(path: string, idleMs: number, signal: AbortSignal): Promise<Readable>;
  /** The same connection with its own rate limit, so that Events and Leases never queue behind other writes. */
  fork(): KubeClient;
}

/** A template tag that keeps names from changing the path: apiPath`/api/v1/nodes/${name}`. */
export function apiPath(parts: TemplateStringsArray, ...names: string[]): string {
  return parts.reduce((path, part, at) => path + encodeURIComponent(names[at - 1] ?? "") + part);
}
