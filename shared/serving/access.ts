// Who may read a path: the API server is asked, with a TokenReview and a SubjectAccessReview.
import { createHash } from "node:crypto";
import type { KubeClient } from "../kube/client.ts";

/** Short, so that a change to RBAC counts soon, and long enough that a busy scraper costs little. */
const CACHE_MS = 10_000;
const MAX_CACHED = 256;
const TIMEOUT_MS = 10_000;

export interface User {
  readonly username: string;
  readonly uid?: string;
  readonly groups?: readonly string[];
  readonly extra?: unknown;
}

export type Decision = "allowed" | "unauthenticated" | "forbidden";

export interface Reviewers {
  readonly authentication: KubeClient;
  readonly authorization: KubeClient;
}

export const ANONYMOUS: User = { username: "system:anonymous", groups: ["system:unauthenticated"] };

export class AccessReviews {
  readonly #reviewers: Reviewers;
  readonly #cache = new Map<string, { readonly until: number; readonly decision: Promise<Decision> }>();

  constructor(reviewers: Reviewers) {
    this.#reviewers = reviewers;
  }

  /** `caller` is a bearer token, or a user that TLS has vouched for. Rejects if the API server cannot say. */
  decide(caller: string | User, path: string): Promise<Decision> {
    const key = createHash("sha256")
      .update(JSON.stringify([caller, path]))
      .digest("base64");
    const cached = this.#cache.get(key);
    if (cached && cached.until > performance.now()) return cached.decision;
    if (this.#cache.size >= MAX_CACHED) this.#cache.clear();
    const decision = this.#review(caller, path, AbortSignal.timeout(TIMEOUT_MS));
    this.#cache.set(key, { until: performance.now() + CACHE_MS, decision });
    decision.catch(() => this.#cache.delete(key));
    return decision;
  }

  async #review(caller: string | User, path: string, signal: AbortSignal): Promise<Decision> {
    const user = typeof caller === "string" ? await this.#authenticate(caller, signal) : caller;
    if (!user) return "unauthenticated";
    const { username, uid, groups, extra } = user;
    if (groups?.includes("system:masters")) return "allowed";
    const { status } = await this.#reviewers.authorization.create<{ status?: { allowed?: boolean } }>(
      "/apis/authorization.k8s.io/v1/subjectaccessreviews",
      { spec: { user: username, uid, groups, extra, nonResourceAttributes: { path, verb: "get" } } },
      signal,
    );
    return status?.allowed ? "allowed" : "forbidden";
  }

  async #authenticate(token: string, signal: AbortSignal): Promise<User | undefined> {
    const { status } = await this.#reviewers.authentication.create<{
      status?: { authenticated?: boolean; user?: User };
    }>("/apis/authentication.k8s.io/v1/tokenreviews", { spec: { token } }, signal);
    return status?.authenticated ? status.user : undefined;
  }
}
