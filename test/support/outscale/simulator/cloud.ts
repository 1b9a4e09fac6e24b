// A stateful OUTSCALE in this process: both APIs, with paging, throttling, lagging lists and faults.
import { createAccount, REGION, Refusal } from "./account.ts";
import { elbActions, toXml } from "./elb.ts";
import { oapiOperations } from "./oapi.ts";

export type Cloud = ReturnType<typeof createCloud>;

/** `status` is 0 until it is answered, and stays 0 if it is dropped. */
export type Call = { operation: string; request; write: boolean; status: number; at: number; headers };

/**
 * What `intercept` can do to a call, besides throwing a `Refusal`: close the connection before or after
 * acting, give the previous answer to the same read, or give an empty page that leads on to the real one.
 */
export type Fault = "drop" | "lose-reply" | "stale" | "empty-page";

const PAGED = ["ReadVms", "ReadSubnets", "ReadRouteTables", "ReadPublicIps", "ReadSecurityGroups"];

export function createCloud({ clusterId = "foo", now = () => Date.now() } = {}) {
  const account = createAccount(clusterId, now);
  const oapi = oapiOperations(account);
  const elb = elbActions(account);
  /** By request, the last answer to each read. */
  const previous = new Map<string, string>();
  /** The account as it was just before each recent write. */
  const past = [];

  /** Cuts the one list in `reply` to the page that `token` names. */
  function page(reply, token, size, tokenName, fault) {
    const [[name, items]] = Object.entries(reply);
    const start = Number(atob(token ?? ""));
    const end = fault === "empty-page" ? start : start + Math.min(size, cloud.pageSize);
    const more = end < items.length || fault === "empty-page";
    return { [name]: items.slice(start, end), ...(more && { [tokenName]: btoa(String(end)) }) };
  }

  function listed(viaElb: boolean) {
    while (past[0]?.at <= now() - cloud.lagMs) past.shift();
    if (!past[0]) return viaElb ? elb : oapi;
    const old = { ...account, ...(past[0].parsed ??= JSON.parse(past[0].lists)) };
    old.balancer = (name) => old.balancers.find(({ LoadBalancerName }) => LoadBalancerName === name);
    return viaElb ? elbActions(old) : oapiOperations(old);
  }

  function perform({ operation, request, write }: Call, viaElb: boolean, fault?: Fault) {
    const handler = (viaElb ? elb : oapi)[operation];
    if (!handler) throw new Refusal(404, "4015", `There is no operation ${operation}.`);
    if (cloud.denied.has(operation)) throw new Refusal(403, viaElb ? "AccessDenied" : "5", "Access denied.");
    if (request.DryRun) return {};
    account.finishDeletions();
    if (write) {
      const { groups, balancers, extras } = account;
      if (cloud.lagMs > 0) past.push({ at: now(), lists: JSON.stringify({ groups, balancers, extras }) });
      return handler(JSON.parse(JSON.stringify(request)));
    }

    let reply = listed(viaElb)[operation](request);
    if (operation === "DescribeLoadBalancers") reply = page(reply, request.Marker, 400, "NextMarker", fault);
    if (PAGED.includes(operation) && request.ResultsPerPage) {
      if (request.ResultsPerPage > 1000) throw new Refusal(400, "4045", "ResultsPerPage is too large.");
      reply = page(reply, request.NextPageToken, request.ResultsPerPage, "NextPageToken", fault);
    }

    return reply;
  }

  function render(operation, viaElb, outcome) {
    const RequestId = `request-${cloud.calls.length}`;
    const refused = outcome instanceof Refusal;
    if (viaElb) {
      return toXml(
        refused
          ? { ErrorResponse: { Error: { Code: outcome.code, Message: outcome.message }, RequestId } }
          : { [`${operation}Response`]: { [`${operation}Result`]: outcome } },
      );
    }
    const content = refused
      ? { Errors: [{ Code: outcome.code, Type: "Refused", Details: outcome.message }] }
      : outcome;
    return JSON.stringify({ ...content, ResponseContext: { RequestId } });
  }

  /** The reply, or undefined if the connection is closed without one. `authenticate` may throw a Refusal. */
  async function answer({ service, operation: named, body }, { headers = {}, authenticate = () => {} } = {}) {
    const viaElb = service !== "api";
    const { Action, Version, ...form } = viaElb ? Object.fromEntries(new URLSearchParams(body)) : {};
    const operation = viaElb ? Action : named;
    const request = viaElb ? form : JSON.parse(body);
    const write = !/^(Read|Describe)/.test(operation) && !request.DryRun;
    const call = { operation, request, write, status: 0, at: now(), headers };
    cloud.calls.push(call);

    let outcome, fault;
    try {
      authenticate();
      if (viaElb && Version !== "2012-06-01") throw new Refusal(400, "ValidationError", "Bad version.");
      if (cloud.calls.at(-1 - cloud.callsPerSecond)?.at > call.at - 1000) {
        throw new Refusal(429, "24", "Too many requests.");
      }
      fault = await cloud.intercept?.(call);
      if (fault === "drop") return undefined;
      outcome = perform(call, viaElb, fault);
    } catch (error) {
      if (!(error instanceof Refusal)) cloud.violations.push(`${operation}: ${error.stack}`);
      outcome = error instanceof Refusal ? error : new Refusal(500, "2000", "Internal error.");
    }
    call.status = outcome instanceof Refusal ? outcome.status : 200;
    const reply = {
      status: call.status,
      retryAfter: outcome.retryAfter,
      body: render(operation, viaElb, outcome),
    };
    if (!write && call.status === 200) {
      if (fault === "stale") reply.body = previous.get(operation + body) ?? reply.body;
      previous.set(operation + body, reply.body);
    }
    cloud.onReply?.(call, reply);
    if (write && call.status === 200) await cloud.afterWrite?.(call);
    return fault === "lose-reply" ? undefined : reply;
  }

  const cloud = {
    account,
    /** The operations themselves, for acting as another user of the account. */
    oapi,
    elb,
    answer,
    /** For the controller, in place of HTTP. */
    connection: {
      hostOf: () => "outscale.test",
      async send(message, beforeSend, signal) {
        signal.throwIfAborted();
        beforeSend();
        return (await answer(message)) ?? Promise.reject(new Error("The connection was closed"));
      },
    },
    /** Secret keys by access key. */
    keys: { AKSIMULATED: "simulated-secret-key" } as Record<string, string>,
    /** All that the controller needs in its environment. With it, it reads no metadata. */
    env: {
      OSC_ACCESS_KEY: "AKSIMULATED",
      OSC_SECRET_KEY: "simulated-secret-key",
      OSC_REGION: REGION,
      OSC_CLUSTER_ID: clusterId,
    } as Record<string, string>,

    calls: [] as Call[],
    /** The writes that took effect. */
    writes: () => cloud.calls.filter(({ write, status }) => write && status === 200),
    /** The simulator's own failures. Must stay empty. */
    violations: [] as string[],

    pageSize: 1000,
    callsPerSecond: Infinity,
    /** How long the lists take to show a write. */
    lagMs: 0,
    /** Operations that the access policy leaves out. */
    denied: new Set<string>(),
    intercept: undefined as ((call: Call) => Fault | void | Promise<Fault | void>) | undefined,
    /** Runs after each write took effect and before it is answered. */
    afterWrite: undefined as ((call: Call) => unknown) | undefined,
    onReply: undefined as ((call: Call, reply) => void) | undefined,
  };
  return cloud;
}
