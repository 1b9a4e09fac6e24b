// Resource tags. Names and values both ignore case, and a name that exists keeps its spelling.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import { LIMITS } from "./limits.ts";
import { perObject } from "./reuse.ts";

export type Tags = Readonly<Record<string, string>>;

type TagConfig = Pick<AzureConfig, "tags" | "tagsMap" | "systemTags">;

export const SERVICES_TAG = "k8s-azure-service";
export const CLUSTER_TAG = "k8s-azure-cluster-name";
export const DNS_TAG = "k8s-azure-dns-label-service";
export const LINK_OWNER_TAG = "k8s-azure-owner-service";

/** What older Go controllers wrote. Each is read when its successor is absent. */
export const LEGACY_TAGS: Readonly<Record<string, string>> = {
  [SERVICES_TAG]: "service",
  [CLUSTER_TAG]: "kubernetes-cluster-name",
  [DNS_TAG]: "kubernetes-dns-label-service",
};

/** On an IP whose name does not say so, the name prefix of the Service that it is the default address of. */
export const CLAIM_TAG = "k8s-azure-claimed-by";
export const RETENTION_TAGS = {
  services: "k8s-azure-retained-for",
  by: "k8s-azure-retained-by",
  until: "k8s-azure-retained-until",
};
/** Keeps the proof that an IP is this cluster's for a cleanup that is interrupted after its frontend has gone. */
export const CLEANUP_TAG = "k8s-azure-cleanup";

export const OWNERSHIP_TAGS = [
  ...[SERVICES_TAG, CLUSTER_TAG, DNS_TAG, LINK_OWNER_TAG, CLAIM_TAG, CLEANUP_TAG],
  ...Object.values(RETENTION_TAGS),
];

const byName = perObject(
  (tags: Tags) =>
    new Map(
      Object.entries(tags)
        .map(([name, value]) => [keyOf(name), value] as const)
        .reverse(),
    ),
);

export const tagValue = (tags: Tags | undefined, name: string): string | undefined =>
  tags && byName(tags).get(keyOf(name));

export function ownershipTag(tags: Tags | undefined, name: string): string | undefined {
  return tagValue(tags, name) ?? tagValue(tags, LEGACY_TAGS[name] ?? name);
}

/** The Services that a public IP is tagged for. None means that it is a user's own. */
export const taggedServices = (tags: Tags | undefined): readonly string[] => (tags ? servicesIn(tags) : []);

const servicesIn = perObject((tags: Tags) => {
  const names = (ownershipTag(tags, SERVICES_TAG) ?? "").split(",").map((name) => name.trim());
  // "service" is a tag that people also use for their own ends.
  const legacy = tagValue(tags, SERVICES_TAG) === undefined;
  return names.filter((name) => (legacy ? name.includes("/") : name !== ""));
});

/** Sets each tag, or removes it if its value is undefined. Returns `tags` itself when nothing changes. */
export function withTags<T extends Tags | undefined>(
  tags: T,
  wanted: Readonly<Record<string, string | undefined>>,
): Tags | T {
  const changes = Object.entries(wanted).filter(([name, value]) => {
    const current = tagValue(tags, name);
    return value === undefined ? current !== undefined : !same(current, value);
  });
  if (changes.length === 0) return tags;
  const result = new Map(
    Object.entries<string>(tags ?? {}).map(([name, value]) => [keyOf(name), [name, value] as const]),
  );
  for (const [name, value] of changes) {
    if (value === undefined) result.delete(keyOf(name));
    else result.set(keyOf(name), [result.get(keyOf(name))?.[0] ?? name, value]);
  }
  return Object.fromEntries(result.values());
}

/** Reads "a=b,c=d". `dropped` has the items that are not one name and one value. */
export function parseTagList(text: string): { tags: Tags; dropped: string[] } {
  const pairs = new Map<string, [string, string]>();
  const dropped: string[] = [];
  for (const item of text.split(",").filter((part) => part.trim() !== "")) {
    const [name = "", value, ...rest] = item.split("=");
    if (name.trim() === "" || value === undefined || rest.length > 0) dropped.push(item.trim());
    // Azure refuses the bare value "null", so users pad it.
    else pairs.set(keyOf(name.trim()), [name.trim(), same(value.trim(), "null") ? value : value.trim()]);
  }
  return { tags: Object.fromEntries(pairs.values()), dropped };
}

export function tagProblem(name: string, value: string): string | undefined {
  if (name.length > LIMITS.tagName || /[<>%&\\?/]/.test(name))
    return `Azure does not allow the tag name ${name}`;
  return value.length > LIMITS.tagValue
    ? `tag ${name} would be over ${LIMITS.tagValue} characters`
    : undefined;
}

export const clusterTags = perObject((config: TagConfig): Tags =>
  withTags(parseTagList(config.tags).tags, config.tagsMap),
);

/** Applies `wanted`. With `systemTags` set, it also removes tags that are neither wanted nor listed there. */
export function withOnlyTags<T extends Tags | undefined>(config: TagConfig, tags: T, wanted: Tags): Tags | T {
  const prefixes = config.systemTags
    .split(",")
    .map((prefix) => keyOf(prefix.trim()))
    .filter(Boolean);
  if (prefixes.length === 0) return withTags(tags, wanted);
  const kept = new Set([...Object.keys(wanted).map(keyOf), ...OWNERSHIP_TAGS, ...Object.values(LEGACY_TAGS)]);
  const unwanted = Object.keys(tags ?? {}).filter(
    (name) => !kept.has(keyOf(name)) && !prefixes.some((prefix) => keyOf(name).startsWith(prefix)),
  );
  return withTags(tags, { ...Object.fromEntries(unwanted.map((name) => [name, undefined])), ...wanted });
}

/** For resources that we share with their owner: without cluster tags, theirs are left as they are. */
export function withClusterTags<T extends Tags | undefined>(config: TagConfig, tags: T): Tags | T {
  const wanted = clusterTags(config);
  return Object.keys(wanted).length > 0 ? withOnlyTags(config, tags, wanted) : tags;
}

/** The same text for the same change, whatever else the tags hold. */
export function tagChanges(before: Tags = {}, after: Tags = {}): string {
  const names = new Set([...Object.keys(before), ...Object.keys(after)]);
  return JSON.stringify(
    [...names].filter((name) => before[name] !== after[name]).map((name) => [name, after[name]]),
  );
}
