import { Counter, Gauge, Histogram } from "prom-client";
import { budgetsOf } from "../../shared/azure/arm/scopes.ts";
import type { Exchange } from "../../shared/azure/arm/sender.ts";
import { lastGoodRead, registry, signInFailures } from "../metrics.ts";

/** Shorter waits are the event loop's, not a rate limit's. */
const NOTICEABLE_SECONDS = 0.05;

const REMAINING = "x-ms-ratelimit-remaining-";

const common = {
  labelNames: ["subscription_id", "resource_group", "resource", "method"],
  registers: [registry],
};

const duration = new Histogram({
  ...common,
  name: "arm_request_duration_seconds",
  help: "Time from sending a request to Azure until its reply. An operation's polls are requests of their own.",
  buckets: [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60],
});

const errors = new Counter({
  ...common,
  name: "arm_request_errors_counter_total",
  help: "Requests that Azure refused, or did not answer (status code 0).",
  labelNames: [...common.labelNames, "status_code", "error_code"],
});

const throttled = new Counter({
  ...common,
  name: "arm_request_throttle_counter_total",
  help: "Requests that Azure throttled. A 429 for a locked resource does not count.",
});

const limited = new Counter({
  ...common,
  name: "arm_request_rate_limit_counter_total",
  help: "Requests that the controller held back to stay inside Azure's limits.",
});

const waited = new Counter({
  ...common,
  name: "cloudprovider_azure_throttle_wait_seconds_total",
  help: "Time that requests were held back, summed over the requests.",
});

const remaining = new Gauge({
  name: "cloudprovider_azure_remaining_requests",
  help: "What Azure's latest reply said is left of a budget, such as `subscription-writes` or one of Compute's.",
  labelNames: ["subscription_id", "budget"],
  registers: [registry],
});

function recordBudgets({ request, reply }: Exchange): void {
  if (!reply) return;
  const { subscription: subscription_id } = request.target;
  for (const name of Object.keys(reply.headers)) {
    const left = name.startsWith(`${REMAINING}subscription-`) ? reply.headers[name] : undefined;
    if (left && /^\d+$/.test(left))
      remaining.set({ subscription_id, budget: name.slice(REMAINING.length) }, Number(left));
  }
  for (const [budget, left] of budgetsOf(reply)) remaining.set({ subscription_id, budget }, left);
}

export function recordExchange(exchange: Exchange): void {
  const { request, seconds, waitedSeconds, status, code } = exchange;
  const { subscription, group, type } = request.target;
  const labels = {
    subscription_id: subscription,
    resource_group: group,
    resource: type,
    method: request.method,
  };
  duration.observe(labels, seconds);
  recordBudgets(exchange);
  if (status === 401) signInFailures.inc();
  if (status === 200 && request.method === "GET") lastGoodRead.setToCurrentTime();
  if (status === 0 || status >= 400) errors.inc({ ...labels, status_code: status, error_code: code });
  // Adding 0 starts the series, so that an alert on its increase sees the first time.
  throttled.inc(labels, exchange.throttled ? 1 : 0);
  if (waitedSeconds > NOTICEABLE_SECONDS) {
    limited.inc(labels);
    waited.inc(labels, waitedSeconds);
  }
}
