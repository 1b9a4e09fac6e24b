// Requests that are tried again while that may help, and whose failures show no secret.
import { jsonOf, type Http, type HttpReply, type HttpRequest } from "../../../shared/azure/http.ts";
import { describeError, UsageError } from "../../../shared/errors.ts";
import { truncate } from "../../../shared/text.ts";
import { backoff, pause } from "../../../shared/time.ts";
import { textAt } from "../untrusted.ts";

const TRIES = 5;
const TIMEOUT_MS = 15_000;
const MAX_REPLY_BYTES = 10 * 1024 * 1024;
/** A longer Retry-After would outlast the kubelet's patience. */
const MAX_WAIT_MS = 30_000;

/** A failure that may pass. */
export class PassingError extends Error {
  readonly waitMs: number;

  constructor(message: string, waitMs = 0) {
    super(message);
    this.waitMs = waitMs;
  }
}

export async function persist<T>(work: () => Promise<T>, signal: AbortSignal): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof PassingError) || tries === TRIES || error.waitMs > MAX_WAIT_MS) throw error;
      await pause(Math.max(error.waitMs, backoff(tries, 250, 4000)), signal);
      if (signal.aborted) throw error;
    }
  }
}

export interface Call {
  readonly url: URL;
  readonly headers?: Readonly<Record<string, string>>;
  /** With one, the request is a POST. */
  readonly form?: Readonly<Record<string, string>>;
  /** What the form holds that a reply might repeat. */
  readonly secret?: string;
  /** Any other status is a failure. */
  readonly expected: number;
}

export function call(http: Http, { url, form, secret, expected, ...rest }: Call, signal: AbortSignal) {
  const request: HttpRequest = {
    method: form ? "POST" : "GET",
    url,
    headers: {
      "user-agent": "kubernetes-credentialprovider-acr",
      ...(form && { "content-type": "application/x-www-form-urlencoded" }),
      ...rest.headers,
    },
    body: form && new URLSearchParams(form).toString(),
    timeoutMs: TIMEOUT_MS,
    maxBytes: MAX_REPLY_BYTES,
  };
  return persist(async () => {
    const reply = await http(request, signal).catch((cause: unknown) => {
      throw cause instanceof UsageError ? cause : new PassingError(describeError(cause));
    });
    if (reply.status === expected) return reply;
    const message = `${url.host} ${describeReply(reply, secret)}`;
    const passing = reply.status === 429 || reply.status >= 500;
    throw passing ? new PassingError(message, retryAfterMs(reply)) : new Error(message);
  }, signal);
}

function retryAfterMs({ headers }: HttpReply): number {
  const text = headers["retry-after"] ?? "";
  return (/^\d+$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now()) || 0;
}

/** Only the fields that a registry or Entra ID explains itself in. Any other text may hold a token. */
function describeReply(reply: HttpReply, secret: string | undefined): string {
  const body = jsonOf(reply);
  const said = [["errors", 0, "code"], ["errors", 0, "message"], ["error"], ["error_description"]]
    .flatMap((path) => textAt(body, ...path) || [])
    .join(": ");
  const shown = (secret ? said.replaceAll(secret, "[secret]") : said).replace(/eyJ[\w.-]{16,}/g, "[secret]");
  const id = reply.headers["x-ms-correlation-request-id"];
  return [
    `answered ${reply.status}`,
    shown && `: ${truncate(shown, 600)}`,
    id && ` (x-ms-correlation-request-id ${truncate(id, 80)})`,
  ].join("");
}
