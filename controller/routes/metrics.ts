import { Counter, Gauge } from "prom-client";
import { registry } from "../metrics.ts";

export const syncs = new Counter({
  name: "route_controller_route_sync_total",
  help: "Times that routes were planned.",
  registers: [registry],
});

export const unroutable = new Gauge({
  name: "route_controller_unroutable_nodes",
  help: "Nodes whose route cannot be created.",
  registers: [registry],
});
