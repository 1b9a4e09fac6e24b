// The tags and names that we and the Go provider leave on resources.
import type { Service } from "../cluster/service.ts";
import type { Tags } from "./api/resources.ts";

export const CLUSTER_TAG = "OscK8sClusterID/";
export const MAIN_GROUP_TAG = "OscK8sMainSG/";
export const SERVICE_TAG = "OscK8sService";
/** v0's, with "namespace/name". */
export const V0_SERVICE_TAG = "kubernetes.io/service-name";
export const NAMESPACE_TAG = "OscK8sServiceNamespace";
export const UID_TAG = "OscK8sServiceUID";
export const DELETE_TAG = "OscK8sToDelete";
export const NODE_NAME_TAG = "OscK8sNodeName";
export const IP_POOL_TAG = "OscK8sIPPool";

/** On a security group, since the Go provider's access policy lets nobody tag an existing load balancer. */
export const RETAINED = {
  /** Followed by a load balancer's name. The value is its DNS name, which no successor shares. */
  loadBalancer: "OscK8sRetained/",
  service: "OscK8sRetainedFor",
  /** Empty once the Service has it back. */
  until: "OscK8sRetainedUntil",
  /** Some of the cluster's VMs, which tell it from another cluster with the same ID. */
  vms: "OscK8sRetainedBy",
};

/** Milliseconds since the epoch. Undefined unless the group keeps load balancers for a Service that is gone. */
export function retainedUntil({ tags }: { readonly tags: Tags }): number | undefined {
  return Date.parse(tags[RETAINED.until] ?? "") || undefined;
}

/** v0 alone wrote no OscK8sService. */
export const isFromV0 = ({ tags }: { readonly tags: Tags }): boolean => !tags[SERVICE_TAG];

export const GROUP_PREFIX = "k8s-elb-";
export const GROUP_DESCRIPTION = "Security group for Kubernetes service ";

/** Any of them marks a resource as this cluster's. New resources get the first. */
export type ClusterIds = readonly [string, ...string[]];

export function clusterIdsOf(tags: Tags): string[] {
  return Object.keys(tags).flatMap((key) =>
    key.startsWith(CLUSTER_TAG) ? [key.slice(CLUSTER_TAG.length)] : [],
  );
}

export function inCluster({ tags }: { readonly tags: Tags }, ids: readonly string[]): boolean {
  return ids.some((id) => CLUSTER_TAG + id in tags);
}

export const clusterTag = ([id]: ClusterIds): Tags => ({ [CLUSTER_TAG + id]: "owned" });

export function serviceTags({ name, namespace, uid }: Service): Tags {
  return { [SERVICE_TAG]: name, [NAMESPACE_TAG]: namespace, [UID_TAG]: uid };
}

/** A group is tagged by a second call, so only its description can name its owner from the start. */
export const groupDescription = ({ name, uid }: Service): string => `${GROUP_DESCRIPTION}${name} (${uid})`;

export function ownerOfGroup({ description, tags }: { description: string; tags: Tags }): string | undefined {
  return (
    tags[UID_TAG] ??
    (description.startsWith(GROUP_DESCRIPTION) ? /\((\S+)\)$/.exec(description)?.[1] : undefined)
  );
}
