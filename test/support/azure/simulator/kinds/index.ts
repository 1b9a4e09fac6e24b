import { lower, memoised, parsePath } from "../ids.ts";
import { availabilitySets, instances, scaleSets, virtualMachines } from "./compute.ts";
import { loadBalancers } from "./load-balancer.ts";
import { networkInterfaces } from "./network-interface.ts";
import { privateLinkServices } from "./private-link.ts";
import { publicIpPrefixes, publicIps } from "./public-ip.ts";
import { securityGroups } from "./security-group.ts";
import { routeTables, virtualNetworks } from "./virtual-network.ts";

type Link = { from: string; to: string };

export interface Kind {
  type: string;
  /** Microsoft.Compute rather than Microsoft.Network. */
  compute?: boolean;
  /** The lists in `properties` whose items have an ID and an endpoint of their own. */
  children?: string[];
  /** Those of them that change only through their own endpoint. */
  keptChildren?: string[];
  /** Properties that a PUT cannot set, on the resource itself or on its children. */
  readOnly?(top: boolean): string[];
  /** Other resources that have to exist, and cannot go while this one does. */
  references?(resource): Link[];
  /** Things that only one may hold, such as an address. */
  claims?(resource): Link[];
  /** Refuses what Azure refuses, and fills in defaults. */
  prepare?(next, previous, store): void;
  /** Adds what exists only once the operation has succeeded. */
  finish?(resource, store): void;
  /** Refuses to remove the resource or child `id`. By default any user stops it. */
  checkRemoval?(id: string, users, store): void;
  removed?(id: string, store): void;
  /** Adds back-references to a reply. */
  view?(shown, store, query): void;
}

const KINDS: Kind[] = [
  ...[loadBalancers, publicIps, publicIpPrefixes, securityGroups, privateLinkServices],
  ...[virtualNetworks, routeTables, networkInterfaces],
  ...[virtualMachines, availabilitySets, scaleSets, instances],
];

const providerOf = (kind: Kind) => (kind.compute ? "Microsoft.Compute" : "Microsoft.Network");
const BY_TYPE = new Map(KINDS.map((kind) => [lower(`${providerOf(kind)}/${kind.type}`), kind]));

/** Undefined for an embedded child, and for a type that does not exist. */
export const kindOf = memoised((id): Kind | undefined => {
  const path = parsePath(id);
  return path && BY_TYPE.get(lower(`${path.provider}/${path.type}`));
});

export function providerOfType(type: string): string {
  const kind = KINDS.find((kind) => kind.type === type);
  if (!kind) throw new Error(`The simulator has no resource type ${type}.`);
  return providerOf(kind);
}
