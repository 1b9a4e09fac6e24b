import type { ServiceSpec } from "../cluster/service.ts";
import type { ValueType } from "./values.ts";

/** An annotation, defined once: the reader, the spelling check and the reference page all use this. */
export interface Annotation<T = unknown> {
  /** The whole key. "{port}" stands for a Service port's number. */
  readonly key: string;
  readonly type: ValueType<T>;
  /** In words, for the reference. */
  readonly default: string;
  readonly meaning: string;
  /** It says who may reach the Service, so a bad value or a likely typo makes that unclear. */
  readonly limitsExposure?: boolean;
  /** Whether this value would keep anyone out. Unset, every value but false does. */
  narrows?(value: T, spec: ServiceSpec): boolean;
  /** Unknown keys that match are taken for misspellings of this one, however far off. */
  readonly resembles?: RegExp;
  /** Unknown keys that match are taken for the negation of this boolean. */
  readonly opposite?: RegExp;
  /** What a bad value is read as, where the Go provider goes on regardless. Otherwise the setting is held. */
  readonly fallback?: T;
  /** The reason of the Warning about a bad value, where the Go provider has its own. */
  readonly reason?: string;
}

export interface Catalogue {
  readonly sections: readonly { readonly title: string; readonly annotations: readonly Annotation[] }[];
  /** Keys that can only be meant for this cloud, so that an unknown one is a mistake. */
  readonly claims: RegExp;
  /** Maps older spellings of a key to the defined one. If both are present, the defined one wins. */
  readonly canonical?: (key: string) => string;
}
