// What a cloud knows about the machine, in Kubernetes' terms.
import type { Family } from "../shared/cidr.ts";

export const INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type";
export const REGION_LABEL = "topology.kubernetes.io/region";
export const ZONE_LABEL = "topology.kubernetes.io/zone";

export type Labels = Readonly<Record<string, string>>;

export interface Address {
  readonly type: "Hostname" | "InternalIP" | "ExternalIP" | "InternalDNS" | "ExternalDNS";
  readonly address: string;
}

/** A label that Kubernetes would refuse is left out, with a warning. An empty value is a value. */
export interface Facts {
  readonly providerId: string;
  /** Set at initialisation, over any value that the Node has. The instance type is corrected later too. */
  readonly labels: Labels;
  /** Set at initialisation, only where the Node has no such label. */
  readonly defaultLabels?: Labels;
  /** Set at initialisation and at every refresh. */
  readonly refreshedLabels?: Labels;
  /** In the order in which they are published. */
  readonly addresses: readonly Address[];
  /** The machine's other IP addresses. One is published only if --node-ip names it, or the Node has it first. */
  readonly secondaryIps?: readonly string[];
  /** Kinds of address that the source could not tell. The Node keeps those that it has. */
  readonly unknownAddresses?: readonly { readonly type: Address["type"]; readonly family?: Family }[];
  /** Why these facts are not whole, if asking again soon may help. They are used meanwhile. */
  readonly incomplete?: string;
  /** What else the user should know. Each is logged once. */
  readonly warnings?: readonly string[];
}
