// Credentials that are fetched, last a while, and are fetched again.
import type { Credentials, CredentialSource } from "./settings.ts";

export interface Issued {
  readonly credentials: Credentials;
  /** As a time of day, in milliseconds. */
  readonly until: number;
}

/** Requests share one call of `issue`, which goes on if one of them is aborted. */
export function issuedCredentials(issue: () => Promise<Issued>): CredentialSource {
  let issued: Issued | undefined;
  let running: Promise<Issued> | undefined;
  return {
    async current(signal) {
      signal.throwIfAborted();
      if (issued && Date.now() < issued.until) return issued.credentials;
      running ??= issue()
        .then((fresh) => (issued = fresh))
        .finally(() => (running = undefined));
      const { promise, reject } = Promise.withResolvers<never>();
      const abort = () => reject(signal.reason);
      signal.addEventListener("abort", abort);
      try {
        return (await Promise.race([promise, running])).credentials;
      } finally {
        signal.removeEventListener("abort", abort);
      }
    },
    expire({ authorization, cert }) {
      // Many requests are refused together, and one new issue serves them all.
      const held = issued?.credentials;
      if (held?.authorization === authorization && held?.cert === cert) issued = undefined;
    },
  };
}
