// Waiting for the operation that a write has started.
import { pause, type Clock } from "../../time.ts";
import type { ArmError } from "./arm.ts";
import { armError, codesOf, retryAfterMs } from "./replies.ts";
import { jsonOf, type HttpReply } from "../http.ts";

const FIRST_POLL_MS = 100;
const SLOWEST_POLL_MS = 5000;
/** A poll that comes a moment early costs a whole further Retry-After. */
const MARGIN_MS = 20;
/** After this the caller reads the resource again, rather than wait for ever. */
const GIVE_UP_MS = 30 * 60_000;

export interface Operation {
  /** Like "PUT loadBalancers/kubernetes". */
  readonly label: string;
  readonly url: URL;
  readonly accepted: HttpReply;
  /** A GET with retries. */
  readonly read: (url: URL, signal: AbortSignal) => Promise<HttpReply>;
  readonly onFailed: (error: ArmError, reply: HttpReply) => void;
  readonly clock: Clock;
  /** Poll no faster than the slowest pace, whatever Azure suggests. */
  readonly slowly: boolean;
}

interface Status {
  readonly status?: string;
  readonly properties?: { readonly provisioningState?: string };
}

const statusOf = (reply: HttpReply) => (jsonOf(reply) ?? {}) as Status;

/** A write can answer Succeeded and still name an operation. */
const ifSucceeded = (reply: HttpReply) =>
  statusOf(reply).properties?.provisioningState?.toLowerCase() === "succeeded" ? reply : undefined;

/**
 * Resolves to the reply that showed the resource in its final state, if one did. Throws an ArmError with
 * status 0 if the operation failed, and another error if its outcome is unknown.
 */
export async function awaitOperation(
  operation: Operation,
  signal: AbortSignal,
): Promise<HttpReply | undefined> {
  const { label, url, accepted, slowly, clock } = operation;
  const statusLink = accepted.headers["azure-asyncoperation"];
  let resultLink = statusLink || accepted.status === 200 ? undefined : accepted.headers.location;

  const lost = (cause: unknown) => new Error(`the outcome of ${label} is unknown`, { cause });
  const ended = (reply: HttpReply, state = "Succeeded") => {
    const [failure] = /^(Failed|Cancell?ed)$/i.exec(state) ?? [];
    if (!failure) return state.toLowerCase() === "succeeded";
    const error = armError(`Azure could not finish ${label}`, reply, { accepted, state: failure });
    operation.onFailed(error, reply);
    throw error;
  };
  const isDone = (reply: HttpReply): boolean => {
    // Only a Location URL passes on the operation's own error. Any other error is about the poll.
    const passedOn = resultLink && ![401, 403, 404, 429].includes(reply.status) && codesOf(reply).length > 0;
    if (reply.status >= 400 && passedOn) return ended(reply, "Failed");
    if (reply.status >= 300) throw lost(armError("Azure refused the poll", reply));
    if (statusLink) return ended(reply, statusOf(reply).status ?? "InProgress");
    if (reply.status === 202) return false;
    const state = statusOf(reply).properties?.provisioningState;
    return ended(reply, state) || resultLink !== undefined;
  };

  if (!statusLink && !resultLink) {
    if (accepted.status === 202) throw lost(new Error("Azure accepted it and named no operation"));
    if (isDone(accepted)) return accepted;
  }
  const giveUpAt = clock.now() + GIVE_UP_MS;
  const statusUrl = statusLink ? URL.parse(statusLink, url.href) : null;
  let reply = accepted;
  for (let polls = 0; clock.now() < giveUpAt; polls++) {
    const waitMs = retryAfterMs(reply, clock) ?? Math.min(FIRST_POLL_MS * 1.5 ** polls, SLOWEST_POLL_MS);
    await pause(Math.max(waitMs + MARGIN_MS, slowly ? SLOWEST_POLL_MS : 0), signal, clock);
    signal.throwIfAborted();
    try {
      reply = await operation.read(statusUrl ?? new URL(statusLink ?? resultLink ?? "", url), signal);
    } catch (error) {
      signal.throwIfAborted();
      throw lost(error);
    }
    if (isDone(reply)) return statusLink ? ifSucceeded(accepted) : reply;
    resultLink &&= reply.headers.location ?? resultLink;
  }
  throw lost(new Error(`it is still running after ${GIVE_UP_MS / 60_000} minutes`));
}
