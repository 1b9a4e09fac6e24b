import { Registry } from "prom-client";

/** All that /metrics serves. Each module defines its own metrics on it. */
export const registry = new Registry();
