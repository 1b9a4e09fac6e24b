// Metrics of the process, its election and its config.
import { Counter, Gauge } from "prom-client";
import { VERSION } from "../../shared/cli/program.ts";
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
