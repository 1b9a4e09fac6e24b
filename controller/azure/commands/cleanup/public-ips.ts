// Which public IPs to delete.
import { groupOf, keyOf, same } from "../../../../shared/azure/resource-id.ts";
import type { PublicIp } from "../../model/resources.ts";
import {
  retentionOf,
  markOf,
  addressOfIp,
  userOf,
  isManagedIp,
  makerOf,
  claimedBy,
  namedFor,
} from "../../model/ownership.ts";
import { taggedServices, withTags, CLEANUP_TAG, tagValue, RETENTION_TAGS } from "../../model/tags.ts";
import { update, deletion, type Step, type Kept, type CleanupScope, type Living } from "./types.ts";

export interface ReleasedIps {
  readonly marks: readonly Step[];
  readonly deletions: readonly Step[];
  readonly addresses: readonly string[];
  readonly kept: readonly Kept[];
}

export interface Freed {
  /** The lower-case IDs of the frontends that go. */
  readonly frontends: ReadonlySet<string>;
  /** The name prefixes of the Services whose parts go. */
  readonly services: ReadonlySet<string>;
}

export function releaseIps(scope: CleanupScope, ips: readonly PublicIp[], freed: Freed): ReleasedIps {
  const released = {
    marks: [] as Step[],
    deletions: [] as Step[],
    addresses: [] as string[],
    kept: [] as Kept[],
  };
  for (const ip of ips) {
    const fate = fateOf(scope, ip, freed);
    if (typeof fate === "object") released.kept.push({ id: ip.id, ...fate });
    const services = retentionOf(ip, scope)?.services ?? taggedServices(ip.tags);
    if (typeof fate !== "string" || !scope.approved(keyOf(`${ip.id} ${services.join()}`))) continue;
    if (fate === "mark and delete") {
      const tagged = { ...ip, tags: withTags(ip.tags, { [CLEANUP_TAG]: markOf(scope) }) };
      const mark = update(
        "public IP",
        ip,
        [`+ tag ${CLEANUP_TAG}, so that a second run can find it`],
        tagged,
      );
      released.marks.push({ ...mark, unlisted: same(groupOf(ip.id), scope.config.resourceGroup) });
    }
    released.deletions.push(
      deletion("public IP", ip, [`- ${ip.properties.ipAddress ?? "no address"}, of ${services.join(", ")}`]),
    );
    released.addresses.push(addressOfIp(ip));
  }
  return released;
}

/** Undefined for an IP that has nothing to do with the cluster, or that one of its Services has. */
function fateOf(
  scope: CleanupScope,
  ip: PublicIp,
  freed: Freed,
): "delete" | "mark and delete" | Omit<Kept, "id"> | undefined {
  const { config, clusterName, living, date } = scope;
  const user = userOf(ip);
  const onOurs = freed.frontends.has(keyOf(user ?? ""));
  const retention = retentionOf(ip, scope);
  if (retention?.ours && !user) {
    if (!living || retention.until <= date.getTime()) return "delete";
    const until = tagValue(ip.tags, RETENTION_TAGS.until) ?? "";
    return {
      reason: `Its address, ${addressOfIp(ip)}, is retained for Service ${retention.services.join(", ")} until ${until}.`,
      retained: true,
    };
  }
  if (!isManagedIp(ip, clusterName)) {
    const maker = makerOf(ip);
    return onOurs
      ? { reason: maker ? `Cluster ${maker} made it.` : "It is your own: this cluster only used it." }
      : undefined;
  }
  if (living && isWanted(ip, living)) return undefined;
  const mark = tagValue(ip.tags, CLEANUP_TAG);
  // The first release marked only IPs in other groups, and in a way that namesakes in one group have in common.
  const earlierMark =
    !same(groupOf(ip.id), config.resourceGroup) &&
    same(mark, `${config.subscriptionId}/${config.resourceGroup}/${clusterName}`);
  const marked = same(mark, markOf(scope)) || earlierMark;
  const named = freed.services.has(claimedBy(ip) ?? namedFor(ip) ?? "");
  if (user && !onOurs) return marked || named ? { reason: `It is in use by ${user}.` } : undefined;
  if (marked || named || onOurs) return marked ? "delete" : "mark and delete";
  return {
    reason:
      `It is unused and tagged for a cluster named ${clusterName}, but nothing of this cluster's points at it, so it may be a namesake's. ` +
      `If it is not, delete it: az network public-ip delete --ids ${ip.id}`,
  };
}

function isWanted(ip: PublicIp, living: Living): boolean {
  if (living.mentions.has(keyOf(ip.name)) || living.mentions.has(addressOfIp(ip))) return true;
  // A Service that was made again has its old name in the tag, but its new UID in an IP's name.
  const namePrefix = claimedBy(ip) ?? namedFor(ip);
  return namePrefix
    ? living.namePrefixes.has(namePrefix)
    : taggedServices(ip.tags).some((key) => living.keys.has(keyOf(key)));
}
