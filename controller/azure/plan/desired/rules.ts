// The load balancing rules and probes that a Service should have, and when an existing one is as good.
import { same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import type { ProbeSettings } from "../../annotations/probes.ts";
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
import { poolsOf, targetOf, type Balancer } from "../../model/load-balancer.ts";
import type { Claim, Front, Target } from "./service.ts";
import { Obstacle, type Pass } from "../builder.ts";
import { hasSeveralBalancers } from "./placement.ts";

export const RULE_PROTOCOLS = { TCP: "Tcp", UDP: "Udp", SCTP: "All" } as const;

export function planRules(
  pass: Pass,
  claim: Claim,
  balancer: Balancer,
  fronts: readonly Front[],
): Pick<Target, "rules" | "probes" | "pools"> {
  const { service, settings, base } = claim;
  const probes = new Map<string, Probe>();
  const pools = fronts.map(({ family }) => ({ family, name: poolName(pass, claim, family) }));
  const rules = fronts.flatMap(({ family, name: frontend }) => {
    const nameFor = (protocol: string, port: number) =>
      ruleStem(base, settings.subnet, protocol, port) + familySuffix(service.spec.families, family);
    return settings.ruled.map((port): Rule => {
      const name = nameFor(port.protocol, port.port);
      const probe = probeOf(pass, claim, port, nameFor);
      if (probe) probes.set(probe.name, probe);
      return {
        name,
        properties: {
          ...forwarding(claim, port, family),
          frontendIPConfiguration: { id: balancer.idOf("frontendIPConfigurations", frontend) },
          backendAddressPool: { id: balancer.idOf("backendAddressPools", poolName(pass, claim, family)) },
          backendAddressPools: undefined,
          probe: probe && { id: balancer.idOf("probes", probe.name) },
          loadDistribution: service.spec.clientIpAffinity ? "SourceIP" : "Default",
          idleTimeoutInMinutes: settings.idleTimeout,
          enableTcpReset: settings.haPorts || port.protocol === "TCP" ? settings.tcpReset : undefined,
          disableOutboundSnat: pass.config.disableOutboundSNAT,
        },
      };
    });
  });
  return { rules, probes: [...probes.values()], pools };
}

function forwarding({ settings }: Claim, { protocol, port, nodePort }: PortSettings, family: Family) {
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
  { config }: Pass,
  { settings }: Claim,
  port: PortSettings,
  nameFor: (protocol: string, port: number) => string,
): Probe | undefined {
  if (port.probe === "local")
    return settings.localProbe && toProbe(nameFor("TCP", settings.localProbe.port), settings.localProbe);
  if (port.probe !== "shared") return port.probe && toProbe(nameFor(port.protocol, port.port), port.probe);
  return toProbe(SHARED_PROBE, {
    protocol: "Http",
    port: config.clusterServiceSharedLoadBalancerHealthProbePort,
    path: config.clusterServiceSharedLoadBalancerHealthProbePath,
    interval: 5,
    count: 2,
  });
}

function toProbe(name: string, { protocol, port, path, interval, count }: ProbeSettings): Probe {
  return {
    name,
    properties: { protocol, port, requestPath: path, intervalInSeconds: interval, probeThreshold: count },
  };
}

function poolName(pass: Pass, { service }: Claim, family: Family): string {
  const clusterPool = clusterPoolName(pass.clusterName, family);
  if (!service.spec.local || !hasSeveralBalancers(pass.config)) return clusterPool;
  const name = localPoolName(service, family);
  if (isValidName(name) && !same(name, clusterPool)) return name;
  throw new Obstacle(
    "held",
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
