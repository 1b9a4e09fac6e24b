// Where the controller is: its region, its own VM, and the cluster's IDs.
import type { V1Namespace } from "@kubernetes/client-node";
import pRetry from "p-retry";
import { Agent, request } from "undici";
import { describeError, UsageError } from "../../shared/errors.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { METADATA_ROOT } from "../../shared/outscale/metadata-paths.ts";
import { regionOf, vmIdOf } from "../../shared/outscale/provider-id.ts";
import { quote } from "../../shared/text.ts";
import { REGION_NAME } from "./api/profile.ts";
import type { Reads } from "./api/reads.ts";
import type { ClusterIdentity } from "./plan/snapshot.ts";
import { CLUSTER_TAG, clusterIdsOf } from "./tags.ts";

const METADATA_TIMEOUT_MS = 2000;

/** With an agent of its own, so that no proxy is involved. */
async function readMetadata(
  endpoint: string,
  path: string,
  isGood: (text: string) => boolean,
  signal: AbortSignal,
) {
  const url = `${endpoint.includes("://") ? "" : "http://"}${endpoint.replace(/\/+$/, "")}${METADATA_ROOT}${path}`;
  const dispatcher = new Agent({ maxResponseSize: 4096 });
  const attempt = async () => {
    const deadline = AbortSignal.any([signal, AbortSignal.timeout(METADATA_TIMEOUT_MS)]);
    const { statusCode, body } = await request(url, { dispatcher, signal: deadline });
    const text = (await body.text()).trim();
    if (statusCode !== 200 || !isGood(text)) throw new Error(`it answered ${statusCode} ${quote(text)}`);
    return text;
  };
  try {
    return await pRetry(attempt, { retries: 2, minTimeout: 250, signal });
  } catch (error) {
    signal.throwIfAborted();
    throw new UsageError(
      `Cannot read ${url}: ${describeError(error)}. Off an OUTSCALE VM, or without host networking, set OSC_REGION and OSC_CLUSTER_ID.`,
    );
  } finally {
    await dispatcher.destroy();
  }
}

export async function readRegion(endpoint: string, signal: AbortSignal): Promise<string> {
  const isZone = (text: string) => REGION_NAME.test(regionOf(text));
  return regionOf(await readMetadata(endpoint, "placement/availability-zone", isZone, signal));
}

export interface Whereabouts {
  /** OSC_CLUSTER_ID, or empty. */
  readonly clusterId: string;
  readonly metadataEndpoint: string;
  readonly allowUntagged: boolean;
  readonly kube: KubeClient | undefined;
}

export async function findCluster(
  { clusterId, metadataEndpoint, allowUntagged, kube }: Whereabouts,
  reads: Reads,
  signal: AbortSignal,
): Promise<Pick<ClusterIdentity, "clusterIds" | "netId">> {
  if (clusterId) return { clusterIds: [clusterId], netId: undefined };
  const vmId = await readMetadata(metadataEndpoint, "instance-id", (text) => vmIdOf(text) === text, signal);
  const [self] = (await reads.vmsById([vmId], signal)).vms;
  if (!self) {
    throw new UsageError(
      `The controller's VM ${vmId} is not in the account and region of its credentials. Check them, or set OSC_CLUSTER_ID.`,
    );
  }
  const netId = self.netId || undefined;
  const [primary] = clusterIdsOf(self.tags);
  if (primary !== undefined) {
    const subnet = (await reads.subnets(signal)).find(({ id }) => id === self.subnetId);
    return {
      clusterIds: [primary, ...clusterIdsOf(subnet?.tags ?? {}).filter((id) => id !== primary)],
      netId,
    };
  }
  if (!allowUntagged || !kube) {
    throw new UsageError(
      `The controller's VM ${vmId} has no tag ${CLUSTER_TAG}<id>. Add it, or set OSC_CLUSTER_ID.`,
    );
  }
  const { metadata } = await kube.get<V1Namespace>("/api/v1/namespaces/kube-system", signal);
  // The Go provider tags with an empty ID in this case, and what it made must still be recognised.
  return { clusterIds: [metadata?.uid ?? "", ""], netId };
}
