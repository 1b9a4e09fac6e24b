// What a Node's own state says is wrong with it. `explain node` and `doctor` both report these.
import { hasTaint, OUT_OF_SERVICE_TAINT, type Node } from "../cluster/node.ts";
import { UNINITIALIZED_TAINT } from "../cluster/node-api.ts";
import { SHUTDOWN_TAINT } from "../nodes/taints.ts";
import type { Loops } from "../options/options.ts";

/** Time enough to pull the agent's image, or for a route to be written and take effect. */
const SETTLING_MS = 120_000;

export interface Trouble {
  readonly check: "node-initialisation" | "node-pod-range" | "node-network" | "node-taints";
  /** Completes "The node ...". */
  readonly what: string;
  readonly remedy: string;
  /** The node is so new that this may yet pass by itself. */
  readonly early: boolean;
}

export interface Circumstances {
  readonly provider: string;
  readonly loops: Loops;
  /** False if the controller's flags were neither given nor found. */
  readonly routesKnown: boolean;
  readonly now: number;
}

export function troublesOf(node: Node, { provider, loops, routesKnown, now }: Circumstances): Trouble[] {
  const early = now - node.createdAt < SETTLING_MS;
  const troubles: Trouble[] = [];
  if (hasTaint(node, UNINITIALIZED_TAINT)) {
    troubles.push({
      check: "node-initialisation",
      what: `still has the taint ${UNINITIALIZED_TAINT}, so no ordinary pod runs on it`,
      remedy:
        "Check that the agent's pod runs on the node and read its log. " +
        `In a shell on the node, "${provider}-cloud-node-manager dump" shows what the agent sees`,
      early,
    });
  } else if (!node.providerId) {
    troubles.push({
      check: "node-initialisation",
      what: "has no provider ID, and no taint that would make the agent set one",
      remedy: "Run the kubelet with --cloud-provider=external, then delete the Node and restart the kubelet",
      early: false,
    });
  }
  const waiting = node.networkUnavailable?.status === "True" ? node.networkUnavailable.reason : undefined;
  const forRoutes = waiting === "NodeInitialization" || waiting === "NoRouteCreated";
  if (forRoutes && !loops.routes) {
    troubles.push({
      check: "node-network",
      what: `is waiting for routes that nobody will create${routesKnown ? ": routes are off" : ", unless the controller has --cluster-cidr"}`,
      remedy:
        "Run the controller with --configure-cloud-routes=true and --cluster-cidr. If the network plugin needs " +
        "no cloud routes, run the agent with --wait-routes=false, then delete the Node and restart the kubelet",
      early: early && !routesKnown,
    });
  } else if (loops.routes && node.podCidrs.length === 0) {
    troubles.push({
      check: "node-pod-range",
      what: `has no pod range, so ${forRoutes ? "it is waiting for routes that nobody will create" : "it gets no route"}`,
      remedy: loops.ipam
        ? "Look for a CIDRNotAvailable Event on the Node, and widen --cluster-cidr if there is one"
        : "Pass --allocate-node-cidrs=true to this controller or to kube-controller-manager, but not to both",
      early,
    });
  } else if (waiting !== undefined) {
    troubles.push({
      check: "node-network",
      what: `has NetworkUnavailable=True (${waiting})${forRoutes ? " and is waiting for routes" : ""}`,
      remedy: forRoutes
        ? "Check that the controller is running, and look for a FailedToCreateRoute Event on the Node"
        : "Read the log of the network plugin, which set this condition",
      early: early && waiting !== "NoRouteCreated",
    });
  }
  const stale = [SHUTDOWN_TAINT, OUT_OF_SERVICE_TAINT].filter((key) => hasTaint(node, key));
  if (node.ready && stale.includes(SHUTDOWN_TAINT) && !loops.lifecycle) {
    troubles.push({
      check: "node-taints",
      what: "is Ready but still tainted as shut down, and node lifecycle is off",
      remedy: `Add cloud-node-lifecycle to --controllers, or run: kubectl taint node NODE ${stale.map((key) => `${key}-`).join(" ")}`,
      early: false,
    });
  }
  return troubles;
}
