// What to tell a Service about its load balancers.
import { quote } from "../../../shared/text.ts";
import type { Notice, Progress } from "../../cloud/load-balancers.ts";
import type { Ingress } from "../../cluster/service.ts";
import { placement } from "../annotations/catalogue.ts";
import type { LoadBalancer } from "../api/resources.ts";
import { serviceTags } from "../tags.ts";
import { sparesOf, type ServiceModel } from "./ownership.ts";
import type { Snapshot } from "./snapshot.ts";

/** The API does not give an internal load balancer's address. */
export function namesToResolve({ settings, instances }: ServiceModel): string[] {
  if (settings.address === "hostname") return [];
  return instances.flatMap((loadBalancer) =>
    loadBalancer?.internal && loadBalancer.dnsName ? [loadBalancer.dnsName] : [],
  );
}

export function statusOf(
  { service, settings }: ServiceModel,
  loadBalancers: readonly LoadBalancer[],
  snapshot: Snapshot,
): Progress {
  const ingress: Ingress[] = [];
  for (const { name, dnsName, internal, publicIp } of loadBalancers) {
    const answers = internal ? (snapshot.addresses.get(dnsName) ?? []) : [publicIp];
    // DNS rotates its answers, and the status must not follow that.
    const ip = answers.find((answer) => service.ingress.some((entry) => entry.ip === answer)) ?? answers[0];
    if (!dnsName || (!ip && (!internal || settings.address !== "hostname"))) {
      return { state: "waiting", message: `load balancer ${name} to get its address` };
    }
    if (settings.proxyPorts.length > 0 && !snapshot.backendPolicies?.has(name)) {
      const message = snapshot.unreadable.backendPolicies;
      return message
        ? { state: "failed", message }
        : { state: "waiting", message: `the policies of load balancer ${name}` };
    }
    ingress.push({
      ...(settings.address !== "ip" && { hostname: dnsName }),
      ...(settings.address !== "hostname" && { ip, ipMode: settings.ipMode }),
    });
  }
  return { state: "ready", ingress };
}

/** Edits that only a new load balancer, with a new address, could honour. */
export function fixedSettingNotices(model: ServiceModel): Notice[] {
  const { service, settings, instances, loadBalancers } = model;
  const messages = instances.flatMap((loadBalancer, index) => {
    if (!loadBalancer) return [];
    const { name, internal, subnetIds, publicIp, groupIds, tags } = loadBalancer;
    const subnetId = settings.subnetIds[index];
    const ip = settings.ips[index];
    const lacks = (ids: readonly string[]) => ids.some((id) => !groupIds.includes(id));
    const lost = Object.entries({ ...settings.tags }).find(
      ([key, value]) => !(key in serviceTags(service)) && tags[key] !== value,
    );
    const edits = [
      [placement.name, name !== settings.names[index] && "keeps its name"],
      [placement.internal, internal !== settings.internal && `stays ${internal ? "internal" : "public"}`],
      [placement.subnets, subnetId && !subnetIds.includes(subnetId) && `stays in ${subnetIds.join(", ")}`],
      [placement.ips, ip && publicIp && !ip.includes("ipalloc-") && ip !== publicIp && `keeps ${publicIp}`],
      [placement.groups, lacks(settings.groupIds) && `keeps ${groupIds.join(", ")}`],
      [placement.extraGroups, lacks(settings.extraGroupIds) && `keeps ${groupIds.join(", ")}`],
      [placement.tags, lost && `does not get the tag ${quote(lost.join("="))}`],
    ] as const;
    return edits.flatMap(([{ key }, outcome]) =>
      outcome
        ? `Annotation ${key} counts only at creation, so load balancer ${name} ${outcome}. To apply it, delete the Service and create it again, which changes its address.`
        : [],
    );
  });
  const accounted = [...instances, ...sparesOf(model)];
  const orphans = loadBalancers.filter((loadBalancer) => !accounted.includes(loadBalancer));
  return [
    ...messages.map((message): Notice => ({ type: "Warning", reason: "FixedAtCreation", message })),
    ...orphans.map(({ name }): Notice => ({
      type: "Warning",
      reason: "UnusedLoadBalancer",
      message: `Load balancer ${name} was made for this Service but no longer serves it. Delete it, or it goes with the Service.`,
    })),
  ];
}
