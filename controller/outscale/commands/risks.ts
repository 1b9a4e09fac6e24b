// What a write costs its Service.
import type { Risk } from "../../cloud/inspector.ts";
import { isRange, type Rule } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { insideOf, opens } from "../plan/rules.ts";
import type { Snapshot } from "../plan/snapshot.ts";

export function risksOf(write: Write, snapshot: Snapshot): Risk[] {
  switch (write.call) {
    case "DeleteLoadBalancer":
      return ["address-loss", "interruption"];
    case "DeleteLoadBalancerListeners":
      return ["interruption"];
    case "CreateLoadBalancer":
      return write.internal ? [] : ["exposure"];
    case "CreateSecurityGroupRule":
      return widens(write.rules, snapshot.groups.get(write.group)?.rules) ? ["exposure"] : [];
    default:
      return [];
  }
}

/** A new group is judged by the load balancer that it is made for. */
function widens(added: readonly Rule[], present: readonly Rule[] | undefined): boolean {
  const isNew = ({ source, from }: Rule) => {
    const admitted = present?.filter((rule) => isRange(rule.source) && opens(rule, from));
    return admitted !== undefined && !insideOf(admitted.map((rule) => rule.source))(source);
  };
  return added.some((rule) => isRange(rule.source) && isNew(rule));
}
