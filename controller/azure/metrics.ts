import { Counter, Histogram } from "prom-client";
import { registry } from "../metrics.ts";

const labelNames = ["request", "resource_group", "subscription_id", "source"] as const;

export const operationSeconds = new Histogram({
  name: "cloudprovider_azure_op_duration_seconds",
  help: "Time to carry out one change. `source` is always empty, to keep the number of series small.",
  labelNames,
  buckets: [0.5, 1, 2, 5, 10, 20, 40, 80, 160, 600],
  registers: [registry],
});

export const operationFailures = new Counter({
  name: "cloudprovider_azure_op_failure_count",
  help: "Writes for a change that Azure refused or failed.",
  labelNames,
  registers: [registry],
});
