// From a resource ID to its URL and API version.
import { perText } from "../../memo.ts";
import { quote } from "../../text.ts";
import type { Query } from "./arm.ts";

/** What an ID names. All in lower case, and empty where the ID has no such part. */
export interface Target {
  readonly subscription: string;
  readonly group: string;
  /** Such as "microsoft.network". */
  readonly provider: string;
  /** Such as "virtualmachinescalesets/virtualmachines". */
  readonly type: string;
  readonly isCollection: boolean;
  readonly id: string;
  /** The ID of the top-level resource that it is or is part of, such as an instance's scale set. */
  readonly root: string;
}

export const targetOf = perText((id): Target => {
  const segments = id.toLowerCase().split("/").slice(1);
  const at = segments.findLastIndex((segment, index) => index % 2 === 0 && segment === "providers");
  const [provider = "", ...rest] = at < 0 ? [] : segments.slice(at + 1);
  return {
    subscription: segments[1] ?? "",
    group: segments[2] === "resourcegroups" ? (segments[3] ?? "") : "",
    provider,
    type: rest.filter((_, index) => index % 2 === 0).join("/"),
    isCollection: segments.length % 2 === 1,
    id: id.toLowerCase(),
    root: `/${segments.slice(0, at < 0 ? undefined : at + 4).join("/")}`,
  };
}, 500);

const RESOURCES_VERSION = "2021-04-01";

/** The first match wins. Pinned, because sovereign clouds lag behind the SDK's versions. */
const VERSIONS: readonly (readonly [pattern: RegExp, current: string, stack: string])[] = [
  [
    /^microsoft\.compute\/virtualmachinescalesets\/.*(networkinterfaces|publicipaddresses)/,
    "2018-10-01",
    "2018-10-01",
  ],
  [/^microsoft\.compute\/(virtualmachinescalesets|availabilitysets)/, "2025-04-01", "2019-07-01"],
  [/^microsoft\.compute\/./, "2025-04-01", "2017-12-01"],
  [/^microsoft\.network\/privatelinkservices/, "2025-05-01", "2019-03-01"],
  [/^microsoft\.network\/./, "2025-05-01", "2018-11-01"],
  [/^microsoft\.authorization\/./, "2022-04-01", "2015-07-01"],
  [/^microsoft\.keyvault\/./, "2023-07-01", "2016-10-01"],
];

export function apiVersionOf({ provider, type }: Target, stack: boolean): string {
  const row = VERSIONS.find(([pattern]) => pattern.test(`${provider}/${type}`));
  return row?.[stack ? 2 : 1] ?? RESOURCES_VERSION;
}

/** Users' text is part of many IDs, and must never name another resource than it seems to. */
export function urlOf(endpoint: string, id: string, query: Query): URL {
  const [root, ...segments] = id.split("/");
  if (root !== "" || segments.length === 0 || segments.some((segment) => /^\.{0,2}$/.test(segment))) {
    throw new Error(`${quote(id)} is not a resource ID: a name in it is empty, "." or ".."`);
  }
  const encode = (text: string) => encodeURIComponent(text.toWellFormed());
  const pairs = Object.entries(query).map(([name, value]) => `${name}=${encode(value)}`);
  return new URL(`${endpoint.replace(/\/+$/, "")}/${segments.map(encode).join("/")}?${pairs.join("&")}`);
}
