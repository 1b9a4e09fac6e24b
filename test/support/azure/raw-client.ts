// Requests to the simulator with none of the product's code in between, on a clock that moves only when told.
import { createClock } from "@sinonjs/fake-timers";
import { createAzure } from "./simulator/azure.ts";
import { TENANT, type Settings } from "./simulator/settings.ts";

export async function rawAzure(settings: Partial<Settings> = {}) {
  const timers = createClock();
  const azure = createAzure(settings, {
    now: () => timers.now,
    date: () => new Date(timers.now),
    random: Math.random,
    after(ms, callback) {
      const timer = timers.setTimeout(callback, ms);
      return () => timers.clearTimeout(timer);
    },
  });
  const { token } = await azure.signIn({ tenant: TENANT });

  /** `path` is a URL, an ID, or a path in the default group. */
  async function send(method: string, path: string, body?: object, headers = {}) {
    const origin = azure.config.resourceManagerEndpoint;
    const url = path.startsWith("https:") ? path : `${origin}${azure.id(path)}?api-version=2025-05-01`;
    const reply = await azure.http(
      {
        method,
        url: new URL(url),
        headers: { authorization: `Bearer ${token}`, ...headers },
        body: body && JSON.stringify(body),
      },
      new AbortController().signal,
    );
    const parsed = reply.text ? JSON.parse(reply.text) : undefined;
    return { status: reply.status, headers: reply.headers, body: parsed, code: parsed?.error?.code };
  }

  const poll = ({ headers }) => send("GET", headers["azure-asyncoperation"]);
  /** Ends every operation, and gives the last word on the one that `reply` names. */
  async function outcome(reply) {
    timers.runAll();
    return (await poll(reply)).body;
  }

  return { azure, timers, send, poll, outcome };
}
