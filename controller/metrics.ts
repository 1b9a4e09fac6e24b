import { Histogram, Registry } from "prom-client";

/** All that /metrics serves. Each module defines its own metrics on it. */
export const registry = new Registry();

export const batchSize = new Histogram({
  name: "cloudprovider_write_batch_size",
  help: "Services whose changes went into one cloud write.",
  labelNames: ["kind"],
  buckets: [1, 2, 5, 10, 20, 50, 100, 250],
  registers: [registry],
});
