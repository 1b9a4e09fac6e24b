// The way of a request: sign-in, faults, rate limits, permissions, then the read or write.
import type { HttpReply, HttpRequest } from "../../../../shared/azure/http.ts";
import { Access } from "./access.ts";
import { Entra } from "./entra.ts";
import { demand, Refusal, type Limit } from "./errors.ts";
import { FaultPlan } from "./faults.ts";
import { lower, parsePath } from "./ids.ts";
import { RateLimits } from "./rate-limits.ts";
import { read } from "./reads.ts";
import { logPut } from "./request-log.ts";
import type { Store } from "./store.ts";
import { Writes } from "./writes.ts";

/** One request, as the log, hooks and faults see it. */
export type Call = {
  at: number;
  kind: "read" | "write" | "poll" | "login";
  method: string;
  /** The decoded path. */
  id: string;
  query: Record<string, string>;
  subscription?: string;
  group?: string;
  /** Such as "loadBalancers" or "virtualMachineScaleSets/virtualMachines". */
  type?: string;
  /** The name of the top-level resource; absent when that type is listed. */
  name?: string;
  body?: object;
  ifMatch?: string;
  ifNoneMatch?: string;
  tenant?: string;
  /** What an in-process caller said of itself. */
  caller?: unknown;
  /** 0 when the connection was reset. */
  status?: number;
  answeredAt?: number;
  /** Of a refusal. */
  code?: string;
  message?: string;
  retryAfter?: number;
  /** Set if it was throttled. */
  limit?: Limit;
  /** How and when the operation ended. */
  outcome?: "Succeeded" | "Failed" | "Canceled";
  endedAt?: number;
};

const PERMISSIONS = /\/providers\/Microsoft\.Authorization\/permissions$/i;

export class Frontend {
  calls: Call[] = [];
  hooks = { beforeWrite: new Set(), afterWrite: new Set(), afterOperation: new Set() };
  /** Exceptions of hooks and of the simulator itself. The client saw a 500. */
  crashes: Error[] = [];
  faults = new FaultPlan();
  entra: Entra;
  access: Access;
  writes: Writes;
  #store: Store;
  #rateLimits: RateLimits;

  constructor(store: Store) {
    this.#store = store;
    this.#rateLimits = new RateLimits(store);
    this.entra = new Entra(store);
    this.access = new Access(store);
    this.writes = new Writes(store, (call) => this.hooks.afterOperation.forEach((hook) => hook(call)));
  }

  /** Undefined resets the connection. */
  async answer(request: HttpRequest, caller?: unknown): Promise<HttpReply | undefined> {
    const call = describe(request, this.#store.time(), caller);
    this.calls.push(call);
    const reply = await this.#route(call, request).catch((error) => {
      if (error instanceof Refusal) return refusalReply(call, error);
      this.crashes.push(error);
      return refusalReply(call, new Refusal(500, "SimulatorCrashed", error.stack));
    });
    call.status = reply?.status ?? 0;
    call.answeredAt = this.#store.time();
    if (!reply) return undefined;
    let text = typeof reply.body === "object" ? JSON.stringify(reply.body) : (reply.body ?? "");
    if (this.#store.settings.varyCase) {
      text = text.replace(
        /\/resourceGroups\/([^/"]+)/gi,
        (_, group) => `/resourcegroups/${group.toUpperCase()}`,
      );
    }
    return { status: reply.status, headers: { "content-type": "application/json", ...reply.headers }, text };
  }

  async #route(call: Call, { url, headers, body: payload = "" }: HttpRequest) {
    if (call.kind === "write" && payload) call.body = parseBody(payload);
    // A request with no user agent is a test's own, and may be wrong on purpose.
    if (call.method === "PUT" && call.body && headers["user-agent"]) logPut(call, payload);
    let fault = this.faults.pick(call);
    if (call.kind === "write") {
      for (const hook of this.hooks.beforeWrite) fault = (await hook(call)) ?? fault;
    }
    if (fault?.lose === "request") return undefined;
    if (fault?.refusal) throw typeof fault.refusal === "function" ? fault.refusal(call) : fault.refusal;
    const reply =
      call.kind === "login" ? this.#login(call, url, payload) : await this.#manage(call, url, headers, fault);
    if (fault?.falseRefusal) throw fault.falseRefusal;
    return fault?.lose === "reply" ? undefined : reply;
  }

  #login({ id }: Call, { origin }: URL, payload: string) {
    if (id === "/metadata/endpoints") {
      const authentication = { loginEndpoint: origin, audiences: [origin] };
      return { status: 200, body: [{ name: "AzureStackCloud", resourceManager: origin, authentication }] };
    }
    if (/\/(openid-configuration|token)$/.test(id))
      return this.entra.answer(id, new URLSearchParams(payload), origin);
    throw new Refusal(404, "NotFound", `Nothing is served at ${id}.`);
  }

  async #manage(call: Call, url: URL, headers, fault) {
    call.tenant = this.entra.tenantOf(headers.authorization);
    const scope = call.id.replace(PERMISSIONS, "");
    demand(parsePath(scope), "InvalidResourceId", `${call.id} is not a valid path.`);
    const versioned = /^\d{4}-\d\d-\d\d(-preview)?$/.test(call.query["api-version"] ?? "");
    demand(versioned, "MissingApiVersionParameter", "The api-version query parameter is required.");
    this.access.checkTenant(call);
    const remaining = this.#store.settings.rateLimits ? this.#rateLimits.take(call) : {};
    if (call.kind !== "poll" && scope === call.id) this.access.check(call);
    if (call.group && !this.#store.groups.has(lower(`${call.subscription}/${call.group}`))) {
      throw new Refusal(404, "ResourceGroupNotFound", `Resource group '${call.group}' could not be found.`);
    }
    const instance = /\/virtualMachineScaleSets\/[^/]+\/virtualMachines\/([^/]+)/i.exec(call.id)?.[1] ?? "0";
    demand(/^\d+$/.test(instance), "InvalidParameter", "A scale set VM's instanceId must be a number.");

    let reply;
    if (scope !== call.id) reply = { status: 200, body: { value: [this.access.permissions(scope)] } };
    else if (call.kind === "poll") reply = this.writes.poll(call);
    else if (call.kind === "read") reply = { status: 200, body: read(this.#store, call, url, fault) };
    else reply = await this.#write(call, url, headers, fault);
    return { ...reply, headers: { ...remaining, ...reply.headers } };
  }

  async #write(call: Call, url: URL, headers, fault) {
    if (!["PUT", "DELETE", "POST"].includes(call.method)) {
      throw new Refusal(405, "MethodNotAllowed", `${call.method} is not simulated.`);
    }
    const auxiliary = headers["x-ms-authorization-auxiliary"]?.split(/[,;] */) ?? [];
    const tenants = [call.tenant, ...auxiliary.map((header) => this.entra.tenantOf(header))];
    this.access.checkLinked(call, tenants);
    const reply = this.writes.accept(call, url.origin, fault);
    for (const hook of this.hooks.afterWrite) await hook(call);
    return reply;
  }
}

function describe({ method, url, headers }: HttpRequest, at: number, caller: unknown): Call {
  const id = decodeURIComponent(url.pathname).replace(/^\/+/, "/");
  const { subscription, group, type, name } = parsePath(id) ?? {};
  const managed = /^locations\/operation/.test(type ?? "") ? "poll" : method === "GET" ? "read" : "write";
  const kind = /^\/subscriptions\//i.test(id) ? managed : "login";
  const query = Object.fromEntries(url.searchParams);
  const [ifMatch, ifNoneMatch] = [headers["if-match"], headers["if-none-match"]];
  return { at, kind, method, id, query, subscription, group, type, name, ifMatch, ifNoneMatch, caller };
}

function parseBody(payload: string) {
  try {
    return JSON.parse(payload);
  } catch {
    throw new Refusal(400, "InvalidRequestContent", "The body is not JSON.");
  }
}

function refusalReply(call: Call, { status, code, message, details, retryAfter, limit, body }: Refusal) {
  Object.assign(call, { code, message: details[0]?.message ?? message, retryAfter, limit });
  const headers = {
    ...(retryAfter && { "retry-after": String(retryAfter) }),
    ...(limit?.policy && { "x-ms-ratelimit-remaining-resource": `Microsoft.Compute/${limit.policy};0` }),
    ...(status === 401 && { "www-authenticate": `Bearer error="invalid_token"` }),
  };
  return { status, headers, body };
}
