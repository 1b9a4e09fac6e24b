// One Service as the planner sees it: what it has in Azure, and what it should have.
import type { Family } from "../../../../shared/cidr.ts";
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import type { Service } from "../../../cluster/service.ts";
import type { Settings } from "../../annotations/settings.ts";
import type { Frontend, Probe, PublicIp, Rule } from "../../model/resources.ts";
import { targetOf, type LoadBalancer } from "../../model/load-balancer.ts";
import { namePrefixOf } from "../../model/names.ts";
import { Reuse } from "../../model/reuse.ts";
import type { Trail } from "../types.ts";
import type { Blocker } from "../builder.ts";

/** What a Service has on one load balancer. */
export interface Current {
  readonly loadBalancer: LoadBalancer;
  /** Those that bear its name, carry its rules, or have the address that it pins. */
  readonly frontends: readonly Frontend[];
  readonly rules: readonly Rule[];
  readonly probes: readonly Probe[];
}

/** The way in for one address family. */
export interface DesiredFrontend {
  readonly family: Family;
  readonly name: string;
  /** Set while the frontend has to be made or replaced. */
  readonly missing: Frontend | undefined;
  /** Known beforehand, unless Azure has yet to choose it. */
  readonly address: string | undefined;
  readonly ip?: WantedIp;
  /** A frontend on another load balancer that must give the address up first. */
  readonly movingFrom?: LoadBalancer;
}

export interface WantedIp {
  readonly id: string;
  readonly current: PublicIp | undefined;
  /** Its IP tags differ, and those are fixed at creation. */
  readonly recreate: boolean;
}

export interface Desired {
  readonly loadBalancer: LoadBalancer;
  readonly frontends: readonly DesiredFrontend[];
  readonly rules: readonly Rule[];
  readonly probes: readonly Probe[];
  readonly pools: readonly { readonly name: string; readonly family: Family }[];
}

export interface ServiceModel {
  readonly service: Service;
  readonly uid: string;
  readonly namePrefix: string;
  readonly settings: Settings;
  /** When its present step began; see `History.seenAt`. */
  readonly since: number;
  readonly currents: readonly Current[];
  readonly trail: Trail;
  /** Load balancers with an operation failed or running that may forward its traffic, whatever they show. */
  readonly doubted: readonly LoadBalancer[];
  /** The managed public IPs that are tagged for it, and proven to mean this very Service. */
  readonly ownIps: readonly PublicIp[];
  /** The existing public IPs that its settings point at. */
  readonly chosenIps: readonly PublicIp[];
  /** An unchanged Service keeps what it has, except that it is closed to whoever it no longer admits. */
  readonly mode: "ensure" | "release" | "unchanged";
  /** Present in mode "ensure". */
  readonly desired?: Desired;
  /** Present in mode "unchanged". */
  readonly blocker?: Blocker;
}

export function isNamedOn(loadBalancer: LoadBalancer, namePrefix: string): boolean {
  const { frontends, rules } = loadBalancer.namedFor(namePrefix);
  return frontends.length + rules.length > 0;
}

/** The frontends that carry the Service's rules, and so are `serving`, or bear its name. To pin one is not to have it. */
export const ownFrontends = ({ currents, namePrefix }: Pick<ServiceModel, "currents" | "namePrefix">) =>
  knownFrontends.get(currents, [namePrefix], () => findOwnFrontends(currents, namePrefix));

const knownFrontends = new Reuse<Readonly<ReturnType<typeof findOwnFrontends>>>();

function findOwnFrontends(currents: readonly Current[], namePrefix: string) {
  return currents.flatMap(({ loadBalancer, frontends, rules }) =>
    frontends.flatMap((frontend) => {
      const key = keyOf(frontend.name);
      const serving = rules.some(({ properties }) => targetOf(properties.frontendIPConfiguration) === key);
      const left = !serving && loadBalancer.rulesOn(key).length > 0;
      return serving || (namePrefixOf(key) === namePrefix && !left)
        ? [{ loadBalancer, frontend, serving }]
        : [];
    }),
  );
}

/**
 * Whether a Service on node ports has left a load balancer that may still forward to those ports. They cannot be
 * opened to new sources yet.
 */
export function isLeavingOnNodePorts({ settings, desired, doubted }: ServiceModel): boolean {
  return (
    desired !== undefined && !settings.floatingIp && doubted.some((other) => other !== desired.loadBalancer)
  );
}

/** Whether it wants a deny rule at a private address that is not known yet. */
export function awaitsAddressToDeny({ settings, desired }: ServiceModel): boolean {
  const lacksAddress = desired?.frontends.some(({ address }) => address === undefined) ?? false;
  return settings.internal && settings.access.denyOthers && lacksAddress;
}

/** Whether Azure has confirmed every frontend that the Service should have. */
export function isMade({ desired }: ServiceModel): boolean {
  return (
    desired?.loadBalancer.confirmed === true &&
    desired.frontends.every(({ missing, ip }) => !missing && !ip?.recreate)
  );
}
