import { backoff, systemClock, type Clock } from "../../time.ts";

const RENEW_BEFORE_MS = 5 * 60_000;
const RENEW_RETRY_MS = 30_000;

export interface Token {
  readonly token: string;
  readonly expiresOnTimestamp: number;
}

/** One sign-in at a time, shared by all requests, and never a stream of failing ones. */
export class TokenCache {
  readonly #signIn: () => Promise<Token>;
  readonly #clock: Clock;
  #token: { readonly token: string; readonly expiresAt: number } | undefined;
  #pending: Promise<void> | undefined;
  #failure: unknown;
  #failures = 0;
  #nextSignInAt = -Infinity;

  constructor(signIn: () => Promise<Token>, clock = systemClock) {
    this.#clock = clock;
    this.#signIn = signIn;
  }

  async get(signal: AbortSignal): Promise<string> {
    if (this.#clock.now() >= this.#nextSignInAt) this.#pending ??= this.#renew();
    // A renewal runs behind the token that still works.
    if (this.#token && this.#clock.now() < this.#token.expiresAt) return this.#token.token;
    if (this.#pending) await orAbort(this.#pending, signal);
    if (this.#failures > 0 || !this.#token) throw this.#failure;
    return this.#token.token;
  }

  /** For a token that Azure has refused. */
  discard(token: string): void {
    if (this.#token?.token !== token) return;
    this.#token = undefined;
    this.#nextSignInAt = -Infinity;
  }

  async #renew(): Promise<void> {
    try {
      const { token, expiresOnTimestamp } = await this.#signIn();
      const leftMs = expiresOnTimestamp - this.#clock.date().getTime();
      this.#token = { token, expiresAt: this.#clock.now() + leftMs };
      this.#failures = 0;
      this.#nextSignInAt = this.#clock.now() + Math.max(leftMs - RENEW_BEFORE_MS, leftMs / 2);
    } catch (error) {
      this.#failure = error;
      this.#nextSignInAt = this.#clock.now() + backoff(++this.#failures, 250, RENEW_RETRY_MS, this.#clock);
    }
    this.#pending = undefined;
  }
}

/** Other requests may still want the sign-in, so an abort ends only this wait. */
function orAbort(work: Promise<void>, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const onAbort = () => reject(signal.reason as Error);
    signal.addEventListener("abort", onAbort);
    void work.then(resolve).finally(() => signal.removeEventListener("abort", onAbort));
  });
}
