// The security rules that a Service asks for.
import type { Family } from "../../../../shared/cidr.ts";
import {
  SECURITY_PROTOCOLS,
  allowSpec,
  DENY,
  portKey,
  securityProtocol,
  type RuleSpec,
} from "../../model/security-rules.ts";
import type { Settings } from "../../annotations/settings.ts";
import type { ServiceSpec } from "../../../cluster/service.ts";
import { Reuse } from "../../model/reuse.ts";
import type { Current, ServiceModel } from "./service.ts";

type Specs = Readonly<Record<Family, readonly RuleSpec[]>>;

const known = { port: new WeakMap<Settings, Specs>(), nodePort: new WeakMap<Settings, Specs>() };

/** What a Service wants at each of its destinations: on its own ports, or on its node ports. */
export function ruleSpecsOf(
  settings: Settings,
  family: Family,
  on: "port" | "nodePort" = settings.floatingIp ? "port" : "nodePort",
): readonly RuleSpec[] {
  const build = (of: Family) => [
    ...Object.entries(SECURITY_PROTOCOLS).flatMap(([given, protocol]) => {
      const open = settings.ports
        .filter((port) => port.protocol === given && port[on] > 0)
        .map((port) => String(port[on]));
      return open.length === 0
        ? []
        : settings.access.sources[of].map((sources) => allowSpec(of, protocol, sources, open));
    }),
    ...(settings.access.denyOthers ? [DENY[of]] : []),
  ];
  const specs = known[on].get(settings) ?? { IPv4: build("IPv4"), IPv6: build("IPv6") };
  known[on].set(settings, specs);
  return specs[family];
}

/** A Service's rule specs in the order in which new rules take their priorities. */
export function inPriorityOrder({ service, settings }: ServiceModel): RuleSpec[] {
  const rank = ({ protocol }: RuleSpec) => Object.values<string>(SECURITY_PROTOCOLS).indexOf(protocol);
  return service.spec.families
    .toSorted()
    .flatMap((family) => ruleSpecsOf(settings, family))
    .sort((a, b) => rank(a) - rank(b));
}

/** As `portKey`s. */
export interface Ports {
  /** Those that its load balancing rules forward. */
  readonly forwarded: ReadonlySet<string>;
  /** Those in its spec. */
  readonly declared: ReadonlySet<string>;
}

/** A Service's ports as the security group sees them: at its frontends, and at the nodes. */
export const portsOfService = ({
  service: { spec },
  currents,
}: ServiceModel): { frontend: Ports; nodes: Ports } =>
  knownPorts.get(currents, [spec], () => portsOf(spec, currents));

const knownPorts = new Reuse<{ frontend: Ports; nodes: Ports }>();

function portsOf(spec: ServiceSpec, currents: readonly Current[]) {
  const rules = currents.flatMap((current) => current.rules).map(({ properties }) => properties);
  const declared = (on: "port" | "nodePort") =>
    new Set(spec.ports.map((port) => portKey(securityProtocol(port.protocol), port[on])));
  const direct = rules.filter(({ enableFloatingIP }) => !enableFloatingIP);
  return {
    frontend: {
      forwarded: new Set(rules.map(({ protocol, frontendPort }) => portKey(protocol, frontendPort))),
      declared: declared("port"),
    },
    nodes: {
      forwarded: new Set(direct.map(({ protocol, backendPort = 0 }) => portKey(protocol, backendPort))),
      declared: declared("nodePort"),
    },
  };
}

/** Without floating IP, packets arrive addressed to the nodes and their node ports. */
export function usesNodePorts({ settings, currents }: ServiceModel): boolean {
  return (
    !settings.floatingIp ||
    currents.some(({ rules }) => rules.some(({ properties }) => !properties.enableFloatingIP))
  );
}
