import { Counter, Gauge } from "prom-client";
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
