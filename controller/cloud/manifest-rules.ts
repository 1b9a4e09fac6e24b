// What the check command asks of a cloud: all that can be said about a Service with no cluster and no request.
import type { Service } from "../cluster/service.ts";
import type { Notice } from "./load-balancers.ts";

export type ManifestRules = (service: Service) => Review;

export interface Review {
  /** The Warnings that the controller would give. */
  readonly notices: readonly Notice[];
  /** The messages of those that hold a setting. */
  readonly holds: readonly string[];
  readonly claims: readonly Claim[];
}

/** Something that only one Service can have. */
export interface Claim {
  /** The same for all who claim the same thing. */
  readonly key: string;
  /** If set, Services that agree on this may share it. */
  readonly sharedIf?: string;
  /** The subject of a sentence, which names the setting: "Port 80/TCP of address 20.0.0.1". */
  readonly what: string;
  readonly remedy: string;
}
