// What a Service is told when it loses an address.
import type { Notice, Verdict } from "../cloud/load-balancers.ts";
import type { Ingress, Service } from "../cluster/service.ts";

const CAUSES = { type: "it is no longer of type LoadBalancer", class: "it now has a loadBalancerClass" };

const spell = (list: readonly Ingress[]): string[] =>
  list.flatMap(({ ip, hostname }) => [ip ?? [], hostname ?? []].flat());

/** Undefined if the Service keeps all that it had, or is being deleted. */
export function describeLoss(
  service: Service,
  had: readonly Ingress[],
  verdict: Verdict,
): Notice | undefined {
  const released = verdict.state === "released";
  const next = released ? [] : "ingress" in verdict ? verdict.ingress : undefined;
  if (!next || (released && !service.leaving)) return undefined;
  const [before, after] = [spell(had), spell(next)];
  if (before.every((address) => after.includes(address))) return undefined;
  const cause =
    verdict.addressCause ?? (service.leaving ? CAUSES[service.leaving] : "the cloud no longer had it there");
  const change = after.length > 0 ? `is now ${after.join(", ")}` : "is gone";
  return {
    type: "Warning",
    reason: after.length > 0 ? "AddressChanged" : "AddressLost",
    message: `The Service's address was ${before.join(", ")} and ${change}, because ${cause}. Update DNS records and allow lists that name the old one.`,
  };
}
