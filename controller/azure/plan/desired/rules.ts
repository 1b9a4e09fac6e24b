// The load balancing rules and probes that a Service should have, and when an existing one is as good.
import { same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import { DEFAULT_TIMING, type ProbeSettings } from "../../annotations/probes.ts";
import type { PortSettings } from "../../annotations/settings.ts";
import {
  clusterPoolName,
  familySuffix,
  isValidName,
  localPoolName,
  ruleStem,
  SHARED_PROBE,
} from "../../model/names.ts";
import type { Probe, Rule } from "../../model/resources.ts";
import { poolsOf, targetOf, RULE_PROTOCOLS, type LoadBalancer } from "../../model/load-balancer.ts";
import { hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
import { Reuse } from "../../model/reuse.ts";
import { heldError, type PlanBuilder } from "../builder.ts";
import type { ServiceModel, DesiredFrontend, Desired } from "./service.ts";
import { lastGoodProbe } from "./last-good.ts";

type Rules = Pick<Desired, "rules" | "probes" | "pools">;

const known = new Reuse<Rules>();

export function planRules(
  builder: PlanBuilder,
  model: ServiceModel,
  loadBalancer: LoadBalancer,
  frontends: readonly DesiredFrontend[],
): Rules {
  const inputs = [
    ...[builder.config, builder.clusterName, model.service, model.settings, loadBalancer],
    ...frontends.flatMap(({ family, name }) => [family, name]),
  ];
  return known.get(model.currents, inputs, () => rulesOf(builder, model, loadBalancer, frontends));
}

function rulesOf(
  builder: PlanBuilder,
  model: ServiceModel,
  loadBalancer: LoadBalancer,
  frontends: readonly DesiredFrontend[],
): Rules {
  const { service, settings, namePrefix } = model;
  const probes = new Map<string, Probe>();
  const pools = frontends.map(({ family }) => ({ family, name: poolName(builder, model, family) }));
  const rules = frontends.flatMap(({ family, name: frontend }) => {
    const nameFor = (protocol: string, port: number) =>
      ruleStem(namePrefix, settings.subnet, protocol, port) + familySuffix(service.spec.families, family);
    return settings.ruled.map((port): Rule => {
      const name = nameFor(port.protocol, port.port);
      const probe = probeOf(builder, model, loadBalancer, port, nameFor);
      if (probe) probes.set(probe.name, probe);
      return {
        name,
        properties: {
          ...forwarding(model, port, family),
          frontendIPConfiguration: { id: loadBalancer.idOf("frontendIPConfigurations", frontend) },
          backendAddressPool: {
            id: loadBalancer.idOf("backendAddressPools", poolName(builder, model, family)),
          },
          backendAddressPools: undefined,
          probe: probe && { id: loadBalancer.idOf("probes", probe.name) },
          loadDistribution: service.spec.clientIpAffinity ? "SourceIP" : "Default",
          idleTimeoutInMinutes: settings.idleTimeout,
          enableTcpReset: settings.haPorts || port.protocol === "TCP" ? settings.tcpReset : undefined,
          disableOutboundSnat: builder.config.disableOutboundSNAT,
        },
      };
    });
  });
  return { rules, probes: [...probes.values()], pools };
}

function forwarding({ settings }: ServiceModel, { protocol, port, nodePort }: PortSettings, family: Family) {
  if (settings.haPorts)
    return { protocol: "All", frontendPort: 0, backendPort: 0, enableFloatingIP: family === "IPv4" };
  // Azure has no floating IP for internal IPv6.
  const floating = settings.floatingIp && !(settings.internal && family === "IPv6");
  return {
    protocol: RULE_PROTOCOLS[protocol],
    frontendPort: port,
    backendPort: floating ? port : nodePort,
    enableFloatingIP: floating,
  };
}

function probeOf(
  { config }: PlanBuilder,
  model: ServiceModel,
  loadBalancer: LoadBalancer,
  port: PortSettings,
  nameFor: (protocol: string, port: number) => string,
): Probe | undefined {
  if (port.probe === "shared") {
    return toProbe(SHARED_PROBE, {
      protocol: "Http",
      port: config.clusterServiceSharedLoadBalancerHealthProbePort,
      path: config.clusterServiceSharedLoadBalancerHealthProbePath,
      ...DEFAULT_TIMING,
    });
  }
  const asked = port.probe === "local" ? model.settings.localProbe : port.probe;
  if (!asked) return undefined;
  const name = port.probe === "local" ? nameFor("TCP", asked.port) : nameFor(port.protocol, port.port);
  const settings = lastGoodProbe(model, asked, loadBalancer.probe(name));
  return settings && toProbe(name, settings);
}

function toProbe(name: string, { protocol, port, path, interval, count }: ProbeSettings): Probe {
  return {
    name,
    properties: { protocol, port, requestPath: path, intervalInSeconds: interval, probeThreshold: count },
  };
}

function poolName(builder: PlanBuilder, { service }: ServiceModel, family: Family): string {
  const clusterPool = clusterPoolName(builder.clusterName, family);
  if (!service.spec.local || !hasSeveralLoadBalancers(builder.config)) return clusterPool;
  const name = localPoolName(service, family);
  if (isValidName(name) && !same(name, clusterPool)) return name;
  throw heldError(
    `A Local Service's backend pool is named after it, and ${name} is over 80 characters or is the cluster's own pool. Rename the Service.`,
  );
}

export function sameRule(actual: Rule, wanted: Rule): boolean {
  const [a, b] = [actual.properties, wanted.properties];
  return (
    same(a.protocol, b.protocol) &&
    a.frontendPort === b.frontendPort &&
    a.backendPort === b.backendPort &&
    targetOf(a.frontendIPConfiguration) === targetOf(b.frontendIPConfiguration) &&
    poolsOf(actual)[0] === poolsOf(wanted)[0] &&
    targetOf(a.probe) === targetOf(b.probe) &&
    same(a.loadDistribution ?? "Default", b.loadDistribution) &&
    (a.enableFloatingIP ?? false) === b.enableFloatingIP &&
    (a.disableOutboundSnat ?? false) === b.disableOutboundSnat &&
    (b.protocol !== "Tcp" || (a.enableTcpReset ?? false) === b.enableTcpReset) &&
    (a.idleTimeoutInMinutes ?? b.idleTimeoutInMinutes) === b.idleTimeoutInMinutes
  );
}

export function sameProbe({ properties: a }: Probe, { properties: b }: Probe): boolean {
  return (
    same(a.protocol, b.protocol) &&
    a.port === b.port &&
    same(a.requestPath ?? "", b.requestPath ?? "") &&
    a.intervalInSeconds === b.intervalInSeconds &&
    // API versions from before probeThreshold drop it, and would otherwise be written for ever.
    (a.probeThreshold ?? b.probeThreshold) === b.probeThreshold
  );
}
