// The tags and names that say who owns a resource. All but the namespace and UID tags are the Go provider's.
import type { Service } from "../cluster/service.ts";
import type { Tags } from "./api/resources.ts";

export const CLUSTER_TAG = "OscK8sClusterID/";
export const MAIN_GROUP_TAG = "OscK8sMainSG/";
export const SERVICE_TAG = "OscK8sService";
export const NAMESPACE_TAG = "OscK8sServiceNamespace";
export const UID_TAG = "OscK8sServiceUID";
export const DELETE_TAG = "OscK8sToDelete";
export const NODE_NAME_TAG = "OscK8sNodeName";
export const IP_POOL_TAG = "OscK8sIPPool";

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
