// What each plan tells the next about a Service.
import ipaddr from "ipaddr.js";
import { addresses as annotations } from "../../annotations/catalogue.ts";
import { canonicalAddress, familyOf } from "../../../../shared/cidr.ts";
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import { READY, type Service } from "../../../cluster/service.ts";
import { isDeny } from "../../model/security-rules.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Trail } from "../types.ts";
import type { Network } from "../current/network.ts";
import { awaitsAddressToDeny, ownFrontends, type ServiceModel, type Desired } from "./service.ts";
import { portsOfService, usesNodePorts } from "./allowed-traffic.ts";

const NONE: ReadonlySet<string> = new Set();

const AWAITED = /(?:for|write|delete) load balancer ([\w.-]*\w)/g;

export const reportedBy = ({ ingress }: Service): string[] =>
  ingress.flatMap(({ ip }) => (ip ? canonicalAddress(ip) : []));

export const looksPrivate = (address: string): boolean =>
  ipaddr.isValid(address) &&
  ["private", "carrierGradeNat", "uniqueLocal"].includes(ipaddr.parse(address).range());

/** A new leader has only the Service's status to go by. */
export function trailOf({ history }: PlanBuilder, service: Service): Trail {
  const known = history.trails.get(service.uid);
  if (known) return known;
  const ready = service.conditions.some(({ type, status }) => type === READY && status === "True");
  return {
    blind: history.inherited(service.uid) && !(ready && service.spec.intent === "ensure"),
    // After a failed write, only what the last leader was waiting for shows where the Service may still be.
    loadBalancers: new Set(
      service.conditions
        .filter(({ type, status }) => type === READY && status !== "True")
        .flatMap(({ message }) => Array.from(message.matchAll(AWAITED), ([, name = ""]) => keyOf(name))),
    ),
    boundFor: undefined,
    addresses: NONE,
    destinations: new Set(reportedBy(service)),
    ports: NONE,
    nodePorts: NONE,
    denyAtNodes: undefined,
    access: undefined,
    addressCause: undefined,
  };
}

/** `secured` says that the security group is confirmed to be right for the Service. */
export function nextTrail(
  network: Network,
  model: ServiceModel,
  { served, secured }: { served: boolean; secured: boolean },
): Trail {
  const { trail, service, settings, currents, doubted, desired, mode } = model;
  const held = ownFrontends(model).flatMap(({ frontend }) => network.addressOf(frontend) ?? []);
  const addresses = new Set([...held, ...(desired?.frontends.flatMap(({ address }) => address ?? []) ?? [])]);
  // Once its rules are gone an address may be anyone's, so it is forgotten as early as that is known.
  const clean = secured && mode !== "unchanged" && doubted.length === 0 && !awaitsAddressToDeny(model);
  const since = (earlier: ReadonlySet<string>, now: Iterable<string>) =>
    new Set(clean ? now : [...earlier, ...now]);
  const ports = portsOfService(model);
  const reported = reportedBy(service);
  // A deny rule is left while anything may still forward, so "secured" does not mean that it has gone.
  const denied = reported.filter((address) => network.rulesAt.get(address)?.some(isDeny));
  return {
    blind: trail.blind && !served,
    loadBalancers: new Set([
      ...(network.existing.length > 0 || network.complete ? [] : trail.loadBalancers),
      ...[...currents.map(({ loadBalancer }) => loadBalancer), ...doubted].map(({ name }) => keyOf(name)),
    ]),
    boundFor: model.blocker?.state === "waiting" ? trail.boundFor : desired?.loadBalancer.name,
    // One that the status still shows stays, to be told from an additional address.
    addresses: addresses.union(served ? trail.addresses.intersection(new Set(reported)) : trail.addresses),
    destinations: since(trail.destinations, [
      ...denied,
      ...(desired ? [...addresses, ...settings.additionalIps] : held),
    ]),
    ports: since(trail.ports, desired || (!clean && reported.length > 0) ? ports.frontend.declared : []),
    nodePorts: since(trail.nodePorts, desired && !settings.floatingIp ? ports.nodes.declared : []),
    denyAtNodes:
      clean && served
        ? settings.access.denyOthers && usesNodePorts(model)
        : usesNodePorts(model) || trail.denyAtNodes,
    access: desired ? { ...settings.access, internal: settings.internal } : trail.access,
    addressCause: desired ? addressCause(network, model, desired) : trail.addressCause,
  };
}

/** Why the Service is losing an address of its status. It can be told only while the old one is still there. */
function addressCause(network: Network, model: ServiceModel, { frontends }: Desired): string | undefined {
  const { service, settings, trail } = model;
  const reported = reportedBy(service);
  const lost = reported.find(
    (ip) => !settings.additionalIps.includes(ip) && !frontends.some(({ address }) => address === ip),
  );
  if (lost === undefined) return undefined;
  const family = familyOf(lost) ?? "IPv4";
  if (!service.spec.families.includes(family)) return `it no longer has ${family} among its ipFamilies`;
  if (frontends.some(({ ip }) => ip?.recreate))
    return `annotation ${annotations.ipTags.key} changed, and Azure cannot change the IP tags of an address`;
  if (trail.addressCause) return trail.addressCause;
  const old = ownFrontends(model).find(({ frontend }) => network.addressOf(frontend) === lost);
  if (!old && reported.length > service.spec.families.length)
    return `annotation ${annotations.additional.key} no longer lists it`;
  if ((old?.loadBalancer.internal ?? looksPrivate(lost)) !== settings.internal)
    return `it now asks to be ${settings.internal ? "internal" : "public"}`;
  return old && "its settings now choose another address, subnet, prefix or resource group";
}
