// The Node loops' queues, under client-go's names.
import { Counter, Gauge, Histogram } from "prom-client";
import { registry } from "../metrics.ts";

const common = { labelNames: ["name"], registers: [registry] };

export const queueMetrics = {
  depth: new Gauge({ ...common, name: "workqueue_depth", help: "Nodes that wait in a loop's queue." }),
  adds: new Counter({ ...common, name: "workqueue_adds_total", help: "Nodes that were put in a queue." }),
  retries: new Counter({
    ...common,
    name: "workqueue_retries_total",
    help: "Nodes that were put back after a failure.",
  }),
  seconds: new Histogram({
    ...common,
    name: "workqueue_work_duration_seconds",
    help: "Time spent on one Node.",
    buckets: [0.001, 0.01, 0.1, 1, 10],
  }),
};
