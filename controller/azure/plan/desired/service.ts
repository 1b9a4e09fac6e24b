// One Service as the planner sees it: what it has in Azure, and what it should have.
import type { Family } from "../../../../shared/cidr.ts";
import type { Service } from "../../../cluster/service.ts";
import type { Settings } from "../../annotations/settings.ts";
import type { Frontend, Probe, PublicIp, Rule } from "../../model/resources.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";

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
  /** When the Service last changed; see `History.seenAt`. */
  readonly since: number;
  readonly currents: readonly Current[];
  /** The managed public IPs that are tagged for it. */
  readonly taggedIps: readonly PublicIp[];
  /** The existing public IPs that its settings point at. */
  readonly chosenIps: readonly PublicIp[];
  /** An unchanged Service keeps exactly what it has. */
  readonly mode: "ensure" | "release" | "unchanged";
  /** Present in mode "ensure". */
  readonly desired?: Desired;
}

/**
 * Whether a Service on node ports is on its way to a new address. A load balancer in doubt may then be the one
 * that it has left and still forward to those ports, so they cannot be opened to new sources yet.
 */
export function isMovingOnNodePorts({ service, settings, desired }: ServiceModel): boolean {
  const isOld = (ip = "") =>
    !settings.additionalIps.includes(ip) && !desired?.frontends.some(({ address }) => address === ip);
  return desired !== undefined && !settings.floatingIp && service.ingress.some(({ ip }) => isOld(ip));
}

/** Whether Azure has confirmed every frontend that the Service should have. */
export function isMade({ desired }: ServiceModel): boolean {
  return (
    desired?.loadBalancer.confirmed === true &&
    desired.frontends.every(({ missing, ip }) => !missing && !ip?.recreate)
  );
}
