// What to tell a Service about its load balancers.
import { quote, summarise } from "../../../shared/text.ts";
import type { Notice, Progress } from "../../cloud/load-balancers.ts";
import type { Ingress } from "../../cluster/service.ts";
import { placement, status } from "../annotations/catalogue.ts";
import type { Settings } from "../annotations/settings.ts";
import { RETAINED, serviceTags } from "../tags.ts";
import { sparesOf, type ServiceModel } from "./models.ts";
import type { Snapshot } from "./snapshot.ts";

/** For internal load balancers whose private IP the list does not show. */
export function namesToResolve({ instances }: ServiceModel, { address }: Settings): string[] {
  if (address === "hostname") return [];
  return instances.flatMap((item) => (item?.internal && item.dnsName && !item.privateIp ? item.dnsName : []));
}

export function statusOf(
  { service, instances }: ServiceModel,
  settings: Settings,
  snapshot: Snapshot,
): Progress {
  const ingress: Ingress[] = [];
  for (const [at, loadBalancer] of instances.entries()) {
    const waiting = (state: string) =>
      ({
        state: "waiting",
        message: `load balancer ${loadBalancer?.name ?? settings.names[at] ?? ""}, which is ${state}, to get its address`,
      }) as const;
    if (!loadBalancer) return waiting("new");
    const { name, state, dnsName, internal, publicIp, privateIp } = loadBalancer;
    const listed = internal ? privateIp : publicIp;
    const answers = listed ? [listed] : (snapshot.addresses.get(dnsName) ?? []);
    // DNS rotates its answers, and the status must not follow that.
    const ip = answers.find((answer) => service.ingress.some((entry) => entry.ip === answer)) ?? answers[0];
    if (!dnsName || (!ip && (!internal || settings.address !== "hostname"))) return waiting(state || "new");
    if (settings.proxyPorts.length > 0 && !snapshot.backendPolicies?.has(name)) {
      const message = snapshot.unreadable.backendPolicies;
      return message
        ? { state: "failed", message }
        : { state: "waiting", message: `the policies of load balancer ${name} to be listed` };
    }
    ingress.push({
      ...(settings.address !== "ip" && { hostname: dnsName }),
      ...(settings.address !== "hostname" && { ip, ipMode: settings.ipMode }),
    });
  }
  return { state: "ready", ingress };
}

/** Why an address of the Service's status is not among the new ones. It completes "because ...". */
export function addressCauseOf({ service, instances }: ServiceModel, progress: Progress): string | undefined {
  const next = "ingress" in progress ? progress.ingress : undefined;
  const keeps = (field: "hostname" | "ip", value?: string) =>
    !value || next?.some((item) => item[field] === value);
  const lost = service.ingress.find(({ hostname, ip }) => !keeps("hostname", hostname) || !keeps("ip", ip));
  if (!next || !lost) return undefined;
  const same = instances.find(
    (item) => item && [item.dnsName, item.publicIp, item.privateIp].includes(lost.hostname ?? lost.ip ?? ""),
  );
  const names = summarise(instances.map((item) => item?.name ?? ""));
  if (!same) {
    return lost.hostname
      ? `its load balancer was no longer in the cloud, and ${names} has taken its place`
      : `load balancer ${names} was made again or given another IP`;
  }
  return next.every(({ hostname, ip }) => (hostname || !lost.hostname) && (ip || !lost.ip))
    ? `load balancer ${same.name} was given another IP`
    : `annotation ${status.address.key} has changed`;
}

/** A status can name a load balancer that is gone and that cannot be made again for now. */
export function lossNotices({ service, loadBalancers }: ServiceModel, stop: Progress | undefined): Notice[] {
  const addresses = service.ingress.flatMap(({ hostname, ip }) => [hostname ?? [], ip ?? []].flat());
  if (stop?.state !== "held" || loadBalancers.length > 0 || addresses.length === 0) return [];
  const message = `The Service's address was ${addresses.join(", ")}, but the cloud has no load balancer of its own there, and it gets no new one while it is held.`;
  return [{ type: "Warning", reason: "AddressLost", message }];
}

/** Edits that only a new load balancer, with a new address, could honour. */
export function fixedSettingNotices(model: ServiceModel): Notice[] {
  const { service, settings, instances, loadBalancers, groups } = model;
  // One that was retained has the name that its first Service's UID gave it.
  const isReturned = groups.some(({ tags }) => RETAINED.service in tags);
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
      [placement.name, name !== settings.names[index] && !isReturned && "keeps its name"],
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
