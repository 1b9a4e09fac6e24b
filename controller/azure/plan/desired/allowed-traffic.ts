// The security rules that a Service asks for.
import type { Family } from "../../../../shared/cidr.ts";
import type { ServiceSpec } from "../../../cluster/service.ts";
import type { Settings } from "../../annotations/settings.ts";
import { SECURITY_PROTOCOLS, allowSpec, DENY, type RuleSpec } from "../../model/security-rules.ts";

const wantedSpecs = new WeakMap<Settings, Record<Family, RuleSpec[]>>();

/** What a Service wants at each of its destinations. */
export function ruleSpecsOf({ ports }: ServiceSpec, settings: Settings, family: Family): readonly RuleSpec[] {
  const build = (of: Family) => [
    ...Object.entries(SECURITY_PROTOCOLS).flatMap(([given, protocol]) => {
      const numbers = ports
        .filter((port) => port.protocol === given)
        .map((port) => (settings.floatingIp ? port.port : port.nodePort));
      const open = numbers.filter((port) => port > 0).map(String);
      return open.length === 0
        ? []
        : settings.access.sources[of].map((sources) => allowSpec(of, protocol, sources, open));
    }),
    ...(settings.access.denyOthers ? [DENY[of]] : []),
  ];
  const ruleSpecs = wantedSpecs.get(settings) ?? { IPv4: build("IPv4"), IPv6: build("IPv6") };
  wantedSpecs.set(settings, ruleSpecs);
  return ruleSpecs[family];
}

/** A Service's rule specs in the order in which new rules take their priorities. */
export function inPriorityOrder(spec: ServiceSpec, settings: Settings): RuleSpec[] {
  const rank = ({ protocol }: RuleSpec) => Object.values<string>(SECURITY_PROTOCOLS).indexOf(protocol);
  return spec.families
    .toSorted()
    .flatMap((family) => ruleSpecsOf(spec, settings, family))
    .sort((a, b) => rank(a) - rank(b));
}
