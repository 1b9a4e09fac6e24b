// What must have been read before anything is made or deleted for a Service.
import { groupOf } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { listOf, single } from "../../model/read-targets.ts";
import type { PublicIp } from "../../model/resources.ts";
import { isManagedIp, addressOfIp } from "../../model/ownership.ts";
import { gravest, BlockedError, waitError, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import type { ServiceModel } from "./service.ts";
import { generatedIpId } from "./public-ip.ts";

/** Nothing is created or deleted on the word of a read that is older than the Service's present step. */
export function requireFreshReads(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  groups: readonly { collection: string; proven: boolean }[],
): void {
  const { since, service, uid } = model;
  const releasing = service.spec.intent === "release";
  // All are asked for before any is required, so that they are fetched side by side.
  const blockers = [network.scopes.loadBalancers, network.scopes.securityGroup].map(
    (scope) => builder.read(scope, since).blocker,
  );
  if (releasing) builder.read(listOf(builder.ids.privateLinks()), since);
  for (const { collection, proven } of groups) {
    const { blocker, status } = builder.read(listOf(collection), since);
    // Azure answers 403 for a misspelt group, and a bad annotation must not block a deletion.
    const forgiven = status === 403 && !proven && (releasing || model.settings.internal);
    if (!forgiven) blockers.push(blocker);
    else if (releasing) {
      builder.warn(
        uid,
        "ResourceGroupNotChecked",
        `No permission to look for a public IP of this Service in resource group ${groupOf(collection)}. No frontend uses one there.`,
      );
    }
  }
  const blocker = gravest(blockers);
  if (blocker) throw new BlockedError(blocker);
  if (builder.history.inherited(uid)) searchForLostIp(builder, network, model);
  if (releasing) requireNoUnlistedIp(builder, model);
}

/** A predecessor may have stopped midway through a move between groups. The status is then the only trace. */
function searchForLostIp(builder: PlanBuilder, network: Network, model: ServiceModel): void {
  const found = new Set([
    ...model.settings.additionalIps,
    ...model.currents.flatMap(({ frontends }) => frontends.map((frontend) => network.addressOf(frontend))),
    ...[...model.ownIps, ...model.chosenIps].map(addressOfIp),
  ]);
  if (model.service.ingress.every(({ ip }) => !ip || found.has(canonicalAddress(ip)))) return;
  const { blocker } = builder.read(listOf(builder.ids.allPublicIps));
  if (blocker?.state === "waiting") throw new BlockedError(blocker);
}

/** A list can lag behind a creation, so an IP that it does not show is asked for by name. */
function requireNoUnlistedIp(builder: PlanBuilder, model: ServiceModel): void {
  const { service, settings, ownIps, chosenIps, since, trail } = model;
  // Our own creations are facts until a list shows them, so only a predecessor's can be missed.
  if (!trail.blind || settings.internal || service.ingress.length > 0 || ownIps.length + chosenIps.length > 0)
    return;
  const group = listOf(builder.ids.publicIps(settings.pipGroup));
  for (const family of service.spec.families) {
    const { items, blocker, status } = builder.read<PublicIp>(
      single(generatedIpId(builder, model, family)),
      since,
    );
    if (blocker && status !== 403 && status !== 400) throw new BlockedError(blocker);
    if (!items.values().some((ip) => isManagedIp(ip, builder.clusterName) && trail.addresses.size === 0))
      continue;
    builder.recheck(group);
    builder.recheck(single(generatedIpId(builder, model, family)));
    throw waitError("Azure to list a new public IP");
  }
}
