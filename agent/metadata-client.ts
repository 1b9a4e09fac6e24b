// HTTP to a VM's metadata service. It never goes through a proxy and follows no redirect.
import type { Dispatcher } from "undici";
import request from "undici/lib/api/api-request.js";
import Pool from "undici/lib/dispatcher/pool.js";
import { errorCode, UsageError } from "../shared/errors.ts";
import { quote } from "../shared/text.ts";
import { pause, systemClock, type Clock } from "../shared/time.ts";

export const DEFAULT_METADATA_ENDPOINT = "http://169.254.169.254";

const MAX_REPLY_BYTES = 1024 * 1024;
const TIMEOUT_MS = 3000;
/** Every few timeouts in a row, one request waits this long, so that a slow service is heard at last. */
const PATIENT_TIMEOUT_MS = 20_000;
const PATIENT_EVERY = 5;
/** A little over a second, because requests don't arrive as evenly as they leave. */
const RATE_WINDOW_MS = 1100;

export class MetadataError extends Error {
  override readonly name = "MetadataError";
  /** Undefined when there was no reply. */
  readonly status: number | undefined;

  constructor(message: string, { status, cause }: { status?: number; cause?: unknown } = {}) {
    super(message, { cause });
    this.status = status;
  }
}

export interface MetadataClientOptions {
  readonly endpoint: string;
  readonly headers?: Readonly<Record<string, string>>;
  /** No second ever sees more requests than this. */
  readonly perSecond?: number;
  readonly clock?: Clock;
}

export class MetadataClient {
  /** The base URL, fit to be shown. */
  readonly endpoint: string;
  readonly #options: MetadataClientOptions;
  readonly #clock: Clock;
  readonly #prefix: string;
  readonly #pool: Dispatcher;
  readonly #sentAt: number[] = [];
  #timeoutsInARow = 0;

  constructor(options: MetadataClientOptions) {
    const text = options.endpoint.trim();
    const url = URL.parse(text.includes("://") ? text : `http://${text}`);
    if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.search) {
      throw new UsageError("--metadata-endpoint (or IMDS_ENDPOINT) must be a URL such as http://HOST:PORT.");
    }
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    this.#prefix = url.pathname.replace(/\/+$/, "");
    this.endpoint = url.origin + this.#prefix;
    this.#pool = new Pool(url.origin, { allowH2: false, maxResponseSize: MAX_REPLY_BYTES });
  }

  /** The body of a 200, or undefined for a 404. Anything else is a MetadataError. */
  async text(path: string, signal: AbortSignal, timeoutMs?: number): Promise<string | undefined> {
    await this.#waitForTurn(signal);
    const patient = this.#timeoutsInARow % PATIENT_EVERY === PATIENT_EVERY - 1;
    const { status, body } = await this.#get(
      path,
      timeoutMs ?? (patient ? PATIENT_TIMEOUT_MS : TIMEOUT_MS),
      signal,
    );
    if (status === 200) return body;
    if (status === 404) return undefined;
    const detail = body.trim() ? `: ${quote(body.trim())}` : "";
    throw new MetadataError(`${this.#describe(path)} answered ${status}${detail}`, { status });
  }

  async json(path: string, signal: AbortSignal, timeoutMs?: number): Promise<unknown> {
    const text = await this.text(path, signal, timeoutMs);
    try {
      return text === undefined ? undefined : JSON.parse(text);
    } catch {
      // The text is not shown: a cut-off document can hold user data.
      const kind = !text ? "an empty reply" : text.trimStart().startsWith("<") ? "HTML" : "broken JSON";
      throw new MetadataError(`${this.#describe(path)} answered with ${kind}, not a JSON document`, {
        status: 200,
      });
    }
  }

  async #get(
    path: string,
    timeoutMs: number,
    signal: AbortSignal,
  ): Promise<{ status: number; body: string }> {
    signal.throwIfAborted();
    const deadline = new AbortController();
    const abort = () => deadline.abort();
    const cancelTimer = this.#clock.after(timeoutMs, abort);
    signal.addEventListener("abort", abort);
    try {
      const { statusCode, body } = await request.call(this.#pool, {
        method: "GET",
        path: this.#prefix + path,
        headers: this.#options.headers,
        signal: deadline.signal,
      });
      const text = await body.text();
      this.#timeoutsInARow = 0;
      return { status: statusCode, body: text };
    } catch (error) {
      signal.throwIfAborted();
      if (deadline.signal.aborted) {
        this.#timeoutsInARow++;
        throw new MetadataError(`${this.#describe(path)} timed out with no answer`);
      }
      if (errorCode(error) === "UND_ERR_RES_EXCEEDED_MAX_SIZE") {
        throw new MetadataError(`${this.#describe(path)} answered with more than 1 MiB`, { status: 200 });
      }
      throw new MetadataError(`${this.#describe(path)} failed`, { cause: error });
    } finally {
      cancelTimer();
      signal.removeEventListener("abort", abort);
    }
  }

  async #waitForTurn(signal: AbortSignal): Promise<void> {
    const { perSecond } = this.#options;
    if (!perSecond) return;
    const now = this.#clock.now();
    const oldest = this.#sentAt.length >= perSecond ? this.#sentAt.shift() : undefined;
    const turn = Math.max(now, (oldest ?? -Infinity) + RATE_WINDOW_MS);
    this.#sentAt.push(turn);
    if (turn > now) await pause(turn - now, signal, this.#clock);
  }

  #describe(path: string): string {
    return `GET ${this.endpoint}${path.replace(/\?.*/, "")}`;
  }
}
