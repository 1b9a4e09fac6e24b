import { Counter, Gauge } from "prom-client";
import { UNINITIALIZED_TAINT } from "../cluster/node-api.ts";
import { hasTaint, type Node } from "../cluster/node.ts";
import { registry } from "../metrics.ts";

const common = { labelNames: ["clusterCIDR"] as const, registers: [registry] };

export const allocations = new Counter({
  name: "node_ipam_controller_cidrset_cidrs_allocations_total",
  help: "Pod ranges that were taken, those found at start included.",
  ...common,
});

export const releases = new Counter({
  name: "node_ipam_controller_cidrset_cidrs_releases_total",
  help: "Pod ranges that were freed.",
  ...common,
});

export const usage = new Gauge({
  name: "node_ipam_controller_cidrset_usage_cidrs",
  help: "The share of the cluster's range that is taken, from 0 to 1.",
  ...common,
});

let watched: { values(): readonly Node[] } | undefined;

export function measureNodes(nodes: NonNullable<typeof watched>): void {
  watched = nodes;
}

new Gauge({
  name: "cloudprovider_node_oldest_uninitialised_seconds",
  help: "The age of the oldest Node that still waits for its agent. 0 if none does.",
  registers: [registry],
  collect() {
    const now = Date.now();
    const waiting = watched?.values().filter((node) => hasTaint(node, UNINITIALIZED_TAINT)) ?? [];
    this.set((now - waiting.reduce((oldest, { createdAt }) => Math.min(oldest, createdAt), now)) / 1000);
  },
});
