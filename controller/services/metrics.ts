import { Counter, Gauge, Histogram } from "prom-client";
import { registry } from "../metrics.ts";

const registers = [registry];

export const syncs = new Counter({
  name: "service_controller_loadbalancer_sync_total",
  help: "Times that a change to a Service was carried out in full.",
  registers,
});

export const timeToAddress = new Histogram({
  name: "cloudprovider_service_time_to_address_seconds",
  help: "Time from first seeing a Service without an address to writing its status.",
  buckets: [1, 2, 4, 8, 15, 30, 60, 120, 300, 900],
  registers,
});

export const servicesByState = new Gauge({
  name: "cloudprovider_services",
  help: "LoadBalancer Services by state: ready, waiting, held or failed.",
  labelNames: ["state"],
  registers,
});

export const emptyPools = new Gauge({
  name: "cloudprovider_services_without_backends",
  help: "Services whose backend pool is empty.",
  registers,
});

export const brokenPaths = new Gauge({
  name: "cloudprovider_services_with_broken_path",
  help: "Services whose condition LoadBalancerPath is False.",
  registers,
});

export const driftRepairs = new Counter({
  name: "cloudprovider_service_drift_repairs_total",
  help: "Times that a Service's part of a cloud resource was put back after someone else had changed it.",
  registers,
});

/** By UID, since when each Service has been waiting or failing. */
let waitingSince = new Map<string, number>();

export function setWaiting(uids: readonly string[]): void {
  const now = performance.now();
  waitingSince = new Map(uids.map((uid) => [uid, waitingSince.get(uid) ?? now]));
}

new Gauge({
  name: "cloudprovider_service_oldest_wait_seconds",
  help: "How long the Service that has been waiting or failing the longest has done so, under this leader.",
  registers,
  collect() {
    const now = performance.now();
    this.set((now - waitingSince.values().reduce((a, b) => Math.min(a, b), now)) / 1000);
  },
});
