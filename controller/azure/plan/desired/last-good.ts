// The last good state of settings that are held. Nothing is stored, so it is read back from Azure.
import { FAMILIES, familyOf, type Family } from "../../../../shared/cidr.ts";
import { nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Port } from "../../../cluster/service.ts";
import type { Settings } from "../../annotations/settings.ts";
import { INTERNET, type Access } from "../../annotations/access.ts";
import { isDeny, portKey, securityProtocol, type RuleSpec } from "../../model/security-rules.ts";
import { namePrefixOf } from "../../model/names.ts";
import { MAX_DETECTION_SECONDS, type ProbeSettings } from "../../annotations/probes.ts";
import type { Probe } from "../../model/resources.ts";
import { RULE_PROTOCOLS } from "../../model/load-balancer.ts";
import type { Network } from "../current/network.ts";
import type { PlanBuilder } from "../builder.ts";
import { isNamedOn, ownFrontends, type ServiceModel, type Desired, type DesiredFrontend } from "./service.ts";
import { reportedBy } from "./trail.ts";
import { portsOfService } from "./allowed-traffic.ts";
import { addressesOf } from "./nodes.ts";

/** The side that a Service is on. While it is on both, the closed one counts. */
export function wasInternal(network: Network, namePrefix: string): boolean {
  return network.existing.some(
    (loadBalancer) => loadBalancer.internal && isNamedOn(loadBalancer, namePrefix),
  );
}

/** Whether serving what is new could admit more than is meant. Without a deny rule, an internal address admits the same. */
export function mayExpose({ held, internal, asksToDeny }: Settings): boolean {
  return held.unclear && (!internal || held.internal || held.deny || held.rules || asksToDeny);
}

export function withLastGood(builder: PlanBuilder, network: Network, model: ServiceModel): Settings {
  const { settings, service, trail } = model;
  const { held } = settings;
  if (settings.holds.length === 0) return settings;
  const rules = model.currents.flatMap((current) => current.rules);
  const forwards = ({ port, protocol }: Port) =>
    rules.some(
      ({ properties: rule }) =>
        rule.frontendPort === 0 ||
        (rule.frontendPort === port && same(rule.protocol, RULE_PROTOCOLS[protocol])),
    );
  const needsRule = ({ port }: Port) => settings.haPorts || settings.ruled.some((item) => item.port === port);
  // A new port may be the very one that a misspelt limit was meant for.
  const isClear = (port: Port) => !mayExpose(settings) || forwards(port) || !needsRule(port);
  const own = ownFrontends(model).map(({ frontend }) => network.addressOf(frontend));
  const additional = () => reportedBy(service).filter((ip) => !own.includes(ip) && !trail.addresses.has(ip));
  return {
    ...settings,
    ports: settings.ports.filter(isClear),
    ruled: settings.ruled.filter(isClear),
    idleTimeout:
      (held.idleTimeout ? rules[0]?.properties.idleTimeoutInMinutes : undefined) ?? settings.idleTimeout,
    additionalIps: held.additionalIps ? additional() : settings.additionalIps,
    access:
      held.sources || held.deny || held.internal ? lastGoodAccess(builder, network, model) : settings.access,
  };
}

function lastGoodAccess(builder: PlanBuilder, network: Network, model: ServiceModel): Access {
  const { held, access: asked, internal } = model.settings;
  // Between the writes of a change of ports, no rule shows it. But it says nothing of a side that was being left.
  const { access } = model.trail;
  const isBack = held.internal && internal && access?.internal === false;
  const last = access && !isBack ? access : accessOf(standingRules(builder, network, model));
  const sourcesFor = (family: Family) =>
    last.sources[family].filter((sources) => !internal || !sources.includes(INTERNET));
  return {
    sources: held.sources ? { IPv4: sourcesFor("IPv4"), IPv6: sourcesFor("IPv6") } : asked.sources,
    denyOthers: asked.denyOthers || last.denyOthers,
  };
}

function accessOf(rules: readonly RuleSpec[]): Access {
  const sourcesFor = (family: Family) => {
    const allows = rules.filter((rule) => rule.allow && rule.family === family);
    return [...new Map(allows.map(({ sources }) => [sources.join(), sources])).values()];
  };
  return { sources: { IPv4: sourcesFor("IPv4"), IPv6: sourcesFor("IPv6") }, denyOthers: rules.some(isDeny) };
}

/** The managed rules that decide who reaches the Service now. */
function standingRules({ cluster }: PlanBuilder, network: Network, model: ServiceModel): RuleSpec[] {
  const { frontend, nodes } = portsOfService(model);
  const others = cluster.services.filter(({ uid }) => uid !== model.uid).flatMap(({ spec }) => spec.ports);
  const theirNodePorts = new Set(
    others.map(({ protocol, nodePort }) => portKey(securityProtocol(protocol), nodePort)),
  );
  const { held, internal } = model.settings;
  const frontends = ownFrontends(model).filter(
    ({ loadBalancer }) => !held.internal || loadBalancer.internal === internal,
  );
  const places = [
    ...frontends.map(({ loadBalancer, frontend: own }) => ({
      addresses: [network.addressOf(own) ?? ""],
      ports: frontend,
      theirs: new Set(
        loadBalancer
          .rulesOn(own.name)
          .filter(({ name }) => namePrefixOf(name) !== model.namePrefix)
          .map(({ properties }) => portKey(properties.protocol, properties.frontendPort)),
      ),
    })),
    ...(nodes.forwarded.size > 0
      ? [{ addresses: addressesOf(cluster.nodes), ports: nodes, theirs: theirNodePorts }]
      : []),
  ];
  const found = places.map(({ addresses, ports, theirs }) => {
    const rules = [...new Set(addresses.flatMap((address) => network.rulesAt.get(address) ?? []))];
    const on = (keys: ReadonlySet<string>) => {
      const own = keys.difference(theirs);
      return rules.filter(
        (rule) => rule.allow && rule.ports.some((port) => own.has(portKey(rule.protocol, port))),
      );
    };
    return [
      ...on(ports.forwarded.has(portKey("All", 0)) ? ports.declared : ports.forwarded),
      ...rules.filter(isDeny),
    ];
  });
  return found.flat();
}

/** Undefined if there is nothing to probe. */
export function lastGoodProbe(
  { service }: ServiceModel,
  asked: ProbeSettings,
  current: Probe | undefined,
): ProbeSettings | undefined {
  const { held = {} } = asked;
  const { port = 0, requestPath, intervalInSeconds, probeThreshold } = current?.properties ?? {};
  // A node port that the Service has given up may be another's by now.
  const usable =
    port > 0 && (port < FIRST_NODE_PORT || service.spec.ports.some(({ nodePort }) => nodePort === port));
  const timing = {
    interval: (held.interval ? intervalInSeconds : undefined) ?? asked.interval,
    count: (held.count ? probeThreshold : undefined) ?? asked.count,
  };
  const probe = {
    ...asked,
    ...(timing.interval * timing.count < MAX_DETECTION_SECONDS && timing),
    port: held.port && usable ? port : asked.port,
    path: (held.path ? requestPath : undefined) ?? asked.path,
  };
  return probe.port > 0 ? probe : undefined;
}

const FIRST_NODE_PORT = 30_000;

/** The frontends that a Service has on the side that it asks for. Undefined if there are none. */
export function standingFrontends(
  network: Network,
  model: ServiceModel,
): Pick<Desired, "loadBalancer" | "frontends"> | undefined {
  const own = ownFrontends(model)
    .filter(({ loadBalancer }) => loadBalancer.internal === model.settings.internal && !loadBalancer.basic)
    .filter(
      ({ frontend, serving }) =>
        serving || reportedBy(model.service).includes(network.addressOf(frontend) ?? ""),
    )
    .toSorted((a, b) => Number(b.serving) - Number(a.serving));
  const loadBalancer = own[0]?.loadBalancer;
  const frontends = FAMILIES.filter((family) => model.service.spec.families.includes(family)).flatMap(
    (family): DesiredFrontend[] => {
      const { frontend } =
        own.find(
          (item) =>
            item.loadBalancer === loadBalancer && familyOf(network.addressOf(item.frontend) ?? "") === family,
        ) ?? {};
      if (!frontend) return [];
      const id = frontend.properties.publicIPAddress?.id;
      const ip = id === undefined ? undefined : { id, current: network.ip(id), recreate: false };
      return [{ family, name: frontend.name, missing: undefined, address: network.addressOf(frontend), ip }];
    },
  );
  return loadBalancer && frontends.length > 0 ? { loadBalancer, frontends } : undefined;
}

/** The settings that go with those frontends. A subnet is part of the rules' names only if it was annotated. */
export function withStandingAddress(
  { settings, namePrefix }: ServiceModel,
  { loadBalancer, frontends }: Pick<Desired, "loadBalancer" | "frontends">,
): Settings {
  const named = loadBalancer
    .namedFor(namePrefix)
    .rules.some(({ name }) => !/^-(TCP|UDP|SCTP)-\d+(-IPv6)?$/i.test(name.slice(namePrefix.length)));
  const subnet = loadBalancer.frontend(frontends[0]?.name ?? "")?.properties.subnet;
  return { ...settings, subnet: named && subnet ? nameOf(subnet.id) : "" };
}
