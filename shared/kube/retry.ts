import { errorCode } from "../errors.ts";
import { backoff, pause, systemClock } from "../time.ts";
import { KubeError } from "./client.ts";
import type { Transport } from "./transport.ts";

const RETRIES = 10;
const CONNECTION_LOST = ["ECONNRESET", "EPIPE", "UND_ERR_SOCKET"];

/** As kubectl does. It is for commands: a loop has its own backoff. */
export function retryingReads(transport: Transport, clock = systemClock): Transport {
  return async (request) => {
    for (let attempt = 1; ; attempt++) {
      try {
        return await transport(request);
      } catch (error) {
        const lost = error instanceof Error && CONNECTION_LOST.includes(errorCode(error.cause) ?? "");
        const askedMs = error instanceof KubeError ? error.retryAfterMs : undefined;
        const waitMs = lost ? backoff(attempt, 100, 1000, clock) : askedMs;
        if (request.method !== "GET" || attempt > RETRIES || waitMs === undefined) throw error;
        await pause(waitMs, request.signal, clock);
        request.signal.throwIfAborted();
      }
    }
  };
}
