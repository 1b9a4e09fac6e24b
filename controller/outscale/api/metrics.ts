import { Histogram } from "prom-client";
import { registry } from "../../metrics.ts";
import { OutscaleError } from "./errors.ts";

const calls = new Histogram({
  name: "cloudprovider_osc_api_request_duration_seconds",
  help: 'Requests to OUTSCALE. The result is "ok", "no-answer" or a kind of refusal, such as "throttled".',
  labelNames: ["request", "result"],
  buckets: [0.1, 0.25, 0.5, 1, 2.5, 10, 60],
  registers: [registry],
});

export async function observeCall<T>(request: string, exchange: Promise<T>): Promise<T> {
  const finish = calls.startTimer({ request });
  try {
    const reply = await exchange;
    finish({ result: "ok" });
    return reply;
  } catch (error) {
    finish({ result: error instanceof OutscaleError ? error.kind : "no-answer" });
    throw error;
  }
}
