import { Counter, Gauge, Histogram, Registry } from "prom-client";

/** All that /metrics serves. Each module defines its own metrics on it. */
export const registry = new Registry();

export const batchSize = new Histogram({
  name: "cloudprovider_write_batch_size",
  help: "Services whose changes went into one cloud write.",
  labelNames: ["kind"],
  buckets: [1, 2, 5, 10, 20, 50, 100, 250],
  registers: [registry],
});

export const signInFailures = new Counter({
  name: "cloudprovider_sign_in_failures_total",
  help: "Times that no token could be had, or that the cloud refused the credentials.",
  registers: [registry],
});

export const lastGoodRead = new Gauge({
  name: "cloudprovider_last_successful_read_timestamp_seconds",
  help: "When the cloud last answered a read, in Unix time. 0 before the first.",
  registers: [registry],
});

export const leaks = new Gauge({
  name: "cloudprovider_leaked_resources",
  help: "Cloud resources and parts of them that are named for a Service that does not exist. doctor lists them.",
  registers: [registry],
});
