// Which public IPs to delete.
import { groupOf, keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import type { PublicIp } from "../../model/resources.ts";
import { taggedServices, tagValue, withTags } from "../../model/tags.ts";
import { makerOf } from "./ownership.ts";
import { deletion, update, type Kept, type CleanupScope, type Step } from "./types.ts";

/**
 * Many clusters are called "kubernetes", so outside our resource group only its frontend proves that an IP
 * is ours. This tag keeps the proof for a run that is interrupted after the frontend has gone.
 */
const CLEANUP_TAG = "k8s-azure-cleanup";

export interface ReleasedIps {
  readonly marks: readonly Step[];
  readonly deletions: readonly Step[];
  readonly addresses: readonly string[];
  readonly kept: readonly Kept[];
}

/** `freed` has the lower-case IDs of the frontends that go. */
export function releaseIps(
  cleanupScope: CleanupScope,
  ips: readonly PublicIp[],
  freed: ReadonlySet<string>,
): ReleasedIps {
  const { config, clusterName, living } = cleanupScope;
  const mark = [config.subscriptionId, config.resourceGroup, clusterName].join("/");
  const released = {
    marks: [] as Step[],
    deletions: [] as Step[],
    addresses: [] as string[],
    kept: [] as Kept[],
  };
  for (const ip of ips) {
    const user = (ip.properties.ipConfiguration ?? ip.properties.natGateway)?.id;
    const onOurs = freed.has(keyOf(user ?? ""));
    const maker = makerOf(ip);
    const keep = (reason: string) => released.kept.push({ id: ip.id, reason });
    if (!same(maker, clusterName)) {
      if (onOurs) keep(maker ? `Cluster ${maker} made it.` : "It is your own: this cluster only used it.");
      continue;
    }
    if (living && isWanted(ip, living)) continue;
    const proven = same(groupOf(ip.id), config.resourceGroup) || same(tagValue(ip.tags, CLEANUP_TAG), mark);
    if (user && !onOurs) {
      if (proven) keep(`It is in use by ${user}.`);
    } else if (!proven && !onOurs) {
      keep(
        `It is unused and tagged for a cluster named ${clusterName}, but in another resource group, so it may be a namesake's. If it is not, delete it yourself.`,
      );
    } else if (cleanupScope.approved(keyOf(`${ip.id} ${taggedServices(ip.tags).join()}`))) {
      const { ipAddress } = ip.properties;
      const tagged = { ...ip, tags: withTags(ip.tags, { [CLEANUP_TAG]: mark }) };
      if (!proven)
        released.marks.push(
          update("public IP", ip, [`+ tag ${CLEANUP_TAG}, so that a second run can find it`], tagged),
        );
      released.deletions.push(
        deletion("public IP", ip, [
          `- ${ipAddress ?? "no address"}, of ${taggedServices(ip.tags).join(", ")}`,
        ]),
      );
      released.addresses.push(canonicalAddress(ipAddress ?? ""));
    }
  }
  return released;
}

function isWanted(
  { name, tags, properties }: PublicIp,
  living: NonNullable<CleanupScope["living"]>,
): boolean {
  if (living.mentions.has(keyOf(name)) || living.mentions.has(canonicalAddress(properties.ipAddress ?? "")))
    return true;
  // A Service that was made again has its old name in the tag, but its new UID in an IP's name.
  const namePrefix = /-(a[0-9a-f]{31})/.exec(keyOf(name))?.[1];
  return namePrefix
    ? living.namePrefixes.has(namePrefix)
    : taggedServices(tags).some((key) => living.keys.has(keyOf(key)));
}
