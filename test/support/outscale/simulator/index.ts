// A stateful OUTSCALE on loopback: both APIs, with signatures, paging, throttling and faults.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { createAccount, REGION, Refusal } from "./account.ts";
import { elbActions, toXml } from "./elb.ts";
import { startMetadata } from "./metadata.ts";
import { oapiOperations } from "./oapi.ts";
import { schemaProblem } from "./schema.ts";
import { verifySignature } from "./signature.ts";

export { REGION, Refusal, tagsOf, toTags } from "./account.ts";

export type Outscale = Awaited<ReturnType<typeof startOutscale>>;

/** `status` is 0 until it is answered, and stays 0 if it is dropped. */
export type Call = { operation: string; request; write: boolean; status: number; at: number; headers };

/**
 * What `intercept` can do to a call, besides throwing a `Refusal`: close the connection before or after
 * acting, give the previous answer to the same read, or give an empty page that leads on to the real one.
 */
export type Fault = "drop" | "lose-reply" | "stale" | "empty-page";

const PAGED = ["ReadVms", "ReadSubnets", "ReadRouteTables", "ReadPublicIps", "ReadSecurityGroups"];

export async function startOutscale({ clusterId = "foo", tls = undefined as object | undefined } = {}) {
  const account = createAccount(clusterId);
  const oapi = oapiOperations(account);
  const elb = elbActions(account);
  const previous = new Map();
  const metadataServices = [];

  /** Cuts the one list in `reply` to the page that `token` names. */
  function page(reply, token, size, tokenName, fault) {
    const [[name, items]] = Object.entries(reply);
    const start = Number(atob(token ?? ""));
    const end = fault === "empty-page" ? start : start + Math.min(size, cloud.pageSize);
    const more = end < items.length || fault === "empty-page";
    return { [name]: items.slice(start, end), ...(more && { [tokenName]: btoa(String(end)) }) };
  }

  function conform(name, value) {
    const problem = schemaProblem(name, value);
    if (problem) cloud.violations.push(problem);
    return !problem;
  }

  function perform({ operation, request, write }: Call, viaElb: boolean, fault?: Fault) {
    const handler = (viaElb ? elb : oapi)[operation];
    if (!handler) throw new Refusal(404, "4015", `There is no operation ${operation}.`);
    if (!viaElb && !conform(`${operation}Request`, request)) throw new Refusal(400, "3001", "Bad request.");
    if (cloud.denied.has(operation)) throw new Refusal(403, viaElb ? "AccessDenied" : "5", "Access denied.");
    if (request.DryRun) return {};
    if (write) return handler(request);

    const key = JSON.stringify([operation, request]);
    if (fault === "stale" && previous.has(key)) return previous.get(key);
    let reply = structuredClone(handler(request));
    if (operation === "DescribeLoadBalancers") reply = page(reply, request.Marker, 400, "NextMarker", fault);
    if (PAGED.includes(operation) && request.ResultsPerPage) {
      if (request.ResultsPerPage > 1000) throw new Refusal(400, "4045", "ResultsPerPage is too large.");
      reply = page(reply, request.NextPageToken, request.ResultsPerPage, "NextPageToken", fault);
    }
    previous.set(key, reply);
    return reply;
  }

  function render(operation, viaElb, outcome) {
    const RequestId = randomUUID();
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
    const body = JSON.stringify({ ...content, ResponseContext: { RequestId } });
    conform(refused ? "ErrorResponse" : `${operation}Response`, JSON.parse(body));
    return body;
  }

  async function serve(incoming, response) {
    const body = await text(incoming).catch(() => undefined);
    if (body === undefined) return;
    const viaElb = !incoming.url.startsWith("/api/v1/");
    const { Action, Version, ...form } = Object.fromEntries(new URLSearchParams(viaElb ? body : ""));
    const operation = viaElb ? Action : incoming.url.slice("/api/v1/".length);
    const request = viaElb ? form : JSON.parse(body);
    const write = !/^(Read|Describe)/.test(operation) && !request.DryRun;
    const call = { operation, request, write, status: 0, at: Date.now(), headers: incoming.headers };
    cloud.calls.push(call);

    let outcome, fault;
    try {
      verifySignature(incoming, body, viaElb ? "elasticloadbalancing" : "api", cloud.keys);
      if (viaElb && Version !== "2012-06-01") throw new Refusal(400, "ValidationError", "Bad version.");
      if (cloud.calls.at(-1 - cloud.callsPerSecond)?.at > call.at - 1000) {
        throw new Refusal(429, "24", "Too many requests.");
      }
      fault = await cloud.intercept?.(call);
      if (fault === "drop") return void response.destroy();
      outcome = perform(call, viaElb, fault);
    } catch (error) {
      if (!(error instanceof Refusal)) cloud.violations.push(`${operation}: ${error.stack}`);
      outcome = error instanceof Refusal ? error : new Refusal(500, "2000", "Internal error.");
    }
    call.status = outcome instanceof Refusal ? outcome.status : 200;
    const reply = render(operation, viaElb, outcome);
    if (write && call.status === 200) await cloud.afterWrite?.(call);
    if (fault === "lose-reply") return void response.destroy();
    response.writeHead(call.status, { "content-type": viaElb ? "text/xml" : "application/json" }).end(reply);
  }

  const server = tls ? createTlsServer(tls, serve) : createServer(serve);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}`;

  const cloud = {
    url,
    account,
    /** The operations themselves, for acting as another user of the account. */
    oapi,
    elb,
    /** Secret keys by access key. */
    keys: { AKSIMULATED: "simulated-secret-key" },
    /** All that the controller needs in its environment. With it, it reads no metadata. */
    env: {
      OSC_ACCESS_KEY: "AKSIMULATED",
      OSC_SECRET_KEY: "simulated-secret-key",
      OSC_REGION: REGION,
      OSC_ENDPOINT_API: `${url}/api/v1`,
      OSC_ENDPOINT_LBU: url,
      OSC_CLUSTER_ID: clusterId,
    },

    calls: [] as Call[],
    /** The writes that took effect. */
    writes: () => cloud.calls.filter(({ write, status }) => write && status === 200),
    /** Messages that broke the OpenAPI description, and the simulator's own failures. Must stay empty. */
    violations: [] as string[],

    pageSize: 1000,
    callsPerSecond: Infinity,
    /** Operations that the access policy leaves out. */
    denied: new Set<string>(),
    intercept: undefined as ((call: Call) => Fault | void | Promise<Fault | void>) | undefined,
    /** Runs after each write took effect and before it is answered. */
    afterWrite: undefined as ((call: Call) => unknown) | undefined,

    /** Serves the metadata of a VM from `account.addVm`. Its `url` is a value for IMDS_ENDPOINT. */
    async metadata(vm) {
      const service = await startMetadata(vm);
      metadataServices.push(service);
      return service;
    },

    stop() {
      for (const service of metadataServices) service.stop();
      server.closeAllConnections();
      server.close();
    },
  };
  return cloud;
}
