// What callers see of Azure Resource Manager. Resources are raw JSON, so unknown properties survive a write.

export interface ArmResource {
  readonly id: string;
  readonly name: string;
  readonly etag?: string;
  readonly location?: string;
  readonly tags?: Readonly<Record<string, string>>;
  readonly properties: { readonly provisioningState?: string };
}

/** A refused request or a failed operation. A network failure or lost reply is any other error. */
export class ArmError extends Error {
  override readonly name = "ArmError";
  /** The HTTP status; 0 when the request was accepted and its operation then failed. */
  readonly status: number;
  /** The error's code, then those of its details. */
  readonly codes: readonly string[];

  constructor(status: number, codes: readonly string[], message: string) {
    super(message);
    this.status = status;
    this.codes = codes;
  }
}

export interface ArmWrite {
  readonly method: "PUT" | "DELETE" | "POST";
  /** A resource ID, not yet URL-encoded. */
  readonly id: string;
  readonly body?: unknown;
  /** Sent as If-Match. */
  readonly etag?: string;
  /** Sends If-None-Match: *, so that a creation cannot replace what a stale read missed. */
  readonly create?: boolean;
  /** Requests of one lane go out at most `width` at a time. Their operations still overlap. */
  readonly lane?: { readonly name: string; readonly width: number };
}

export type Query = Readonly<Record<string, string>>;

/**
 * Chooses the API version, signs in, and waits out throttling before it sends. Reads and polls are
 * retried here. A write is sent once: its caller must read and plan again after any failure.
 */
export interface Arm {
  /** Undefined only for a 404. */
  get<T>(id: string, signal: AbortSignal, query?: Query): Promise<T | undefined>;
  /** Every page, or an error. Undefined only when the first page is a 404: the group or parent is absent. */
  list<T>(collection: string, signal: AbortSignal, query?: Query): Promise<T[] | undefined>;
  /** Resolves when the operation has succeeded. Deleting what is absent succeeds. */
  write(request: ArmWrite, signal: AbortSignal): Promise<void>;
}
