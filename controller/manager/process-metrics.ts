// Metrics of the process: its election, its config and its requests to the API server.
import { Counter, Gauge, Histogram } from "prom-client";
import { VERSION } from "../../shared/cli/program.ts";
import type { KubeExchange } from "../../shared/kube/transport.ts";
import { registry } from "../metrics.ts";

const registers = [registry];

export const leaderStatus = new Gauge({
  name: "leader_election_master_status",
  help: "1 on the leader, 0 on a standby.",
  labelNames: ["name"],
  registers,
});

export const configAccepted = new Gauge({
  name: "cloudprovider_config_last_reload_successful",
  help: "0 while the cloud config is refused and an earlier one is in use.",
  registers,
});

export const dryRunWrites = new Gauge({
  name: "cloudprovider_dry_run_pending_writes",
  help: "With --dry-run: the resources that would be created, updated or deleted, as of the last plan.",
  labelNames: ["action"],
  registers,
});

const kubeRequests = new Counter({
  name: "rest_client_requests_total",
  help: "Requests to the API server. The code is `<error>` if there was no answer.",
  labelNames: ["code", "method", "host"],
  registers,
});

const kubeSeconds = new Histogram({
  name: "rest_client_request_duration_seconds",
  help: "Time until the API server began its answer.",
  labelNames: ["verb", "host"],
  buckets: [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60],
  registers,
});

export function recordKubeExchange({ method, host, status, seconds }: KubeExchange): void {
  kubeRequests.inc({ code: status || "<error>", method, host });
  kubeSeconds.observe({ verb: method, host }, seconds);
}

new Gauge({
  name: "cloudprovider_build_info",
  help: "Always 1. The label is the program's version.",
  labelNames: ["version"],
  registers,
}).set({ version: VERSION }, 1);

new Gauge({
  name: "process_start_time_seconds",
  help: "When the process started, in Unix time.",
  registers,
}).set(performance.timeOrigin / 1000);

new Gauge({
  name: "process_resident_memory_bytes",
  help: "Resident memory.",
  registers,
  collect() {
    this.set(process.memoryUsage.rss());
  },
});

new Counter({
  name: "process_cpu_seconds_total",
  help: "User and system CPU time.",
  registers,
  collect() {
    const { user, system } = process.cpuUsage();
    this.reset();
    this.inc((user + system) / 1e6);
  },
});
