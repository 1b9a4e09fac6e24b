import { Histogram } from "prom-client";
import { lastGoodRead, registry, signInFailures } from "../../metrics.ts";
import type { ErrorKind } from "./errors.ts";

const calls = new Histogram({
  name: "cloudprovider_osc_api_request_duration_seconds",
  help: 'Requests to OUTSCALE. The result is "ok", "no-answer" or a kind of refusal, such as "throttled".',
  labelNames: ["request", "result"],
  buckets: [0.1, 0.25, 0.5, 1, 2.5, 10, 60],
  registers: [registry],
});

/** Starts timing a request. The result ends that. */
export function observeCall(request: string): (result: ErrorKind | "ok" | "no-answer") => void {
  const finish = calls.startTimer({ request });
  return (result) => {
    finish({ result });
    if (result === "denied") signInFailures.inc();
    if (result === "ok" && /^(Read|Describe)/.test(request)) lastGoodRead.setToCurrentTime();
  };
}
