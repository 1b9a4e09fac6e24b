// What callers see of Azure Resource Manager. Resources are raw JSON, so unknown properties survive a write.
import { natureOf, type Nature } from "./nature.ts";

export interface ArmResource {
  readonly id: string;
  readonly name: string;
  readonly etag?: string;
  readonly location?: string;
  readonly tags?: Readonly<Record<string, string>>;
  readonly properties: { readonly provisioningState?: string };
}

/** What Azure's support and its activity log know a request by. */
export interface RequestIds {
  readonly requestId?: string;
  readonly correlationId?: string;
}

/** A refused request or a failed operation. A network failure or lost reply is any other error. */
export class ArmError extends Error {
  override readonly name = "ArmError";
  /** The HTTP status; 0 when the request was accepted and its operation then failed. */
  readonly status: number;
  /** The error's code, then those of its details. */
  readonly codes: readonly string[];
  readonly nature: Nature;
  /** For a failed operation, those of the request that started it. */
  readonly requestIds: RequestIds;

  constructor(
    status: number,
    codes: readonly string[],
    message: string,
    requestIds: RequestIds = {},
    nature = natureOf(status, codes, message),
  ) {
    super(message);
    this.status = status;
    this.codes = codes;
    this.requestIds = requestIds;
    this.nature = nature;
  }
}

export type ArmMethod = "GET" | ArmWrite["method"];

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
  /** Gets the body of a PUT's first reply. While that says Updating, its etag is not the final one. */
  readonly onAccepted?: (resource: ArmResource) => void;
  /** Abort it when a read has shown the result. An accepted write then resolves with no further poll. */
  readonly endWait?: AbortSignal;
}

export interface WriteResult {
  /** As the cloud confirmed it, if a reply showed it in its final state. */
  readonly resource?: ArmResource;
  readonly requestIds: RequestIds;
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
  write(request: ArmWrite, signal: AbortSignal): Promise<WriteResult>;
  /** Until when such a request would wait for a Retry-After. Undefined if it would go now. */
  pausedUntil(method: ArmMethod, id: string): Date | undefined;
  /** How long until Azure's documented limits have room for so many such requests at once. */
  msUntilRoom(method: ArmMethod, id: string, count: number): number;
}
