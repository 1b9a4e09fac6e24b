// Reading and writing one Node on the API server.
import type { V1Node } from "@kubernetes/client-node";
import { apiPath, isStatus, type KubeClient } from "../../shared/kube/client.ts";
import type { Node } from "./node.ts";

export const UNINITIALIZED_TAINT = "node.cloudprovider.kubernetes.io/uninitialized";

export const nodePath = ({ name }: Node): string => apiPath`/api/v1/nodes/${name}`;

export const eventSubject = ({ name, uid }: Node) => ({ kind: "Node", name, uid });

export const oldestFirst = (a: Node, b: Node): number =>
  a.createdAt - b.createdAt || (a.name < b.name ? -1 : 1);

/** The whole Node as it is now. Undefined if it is gone, or if another has taken its name. */
export async function readNode(
  kube: KubeClient,
  node: Node,
  signal: AbortSignal,
): Promise<V1Node | undefined> {
  try {
    const current = await kube.get<V1Node>(nodePath(node), signal);
    return current.metadata?.uid === node.uid ? current : undefined;
  } catch (error) {
    if (isStatus(error, 404)) return undefined;
    throw error;
  }
}
