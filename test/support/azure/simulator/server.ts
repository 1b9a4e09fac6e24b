// The way of a request: sign-in, faults, rate limits, permissions, then the read or write.
import { text } from "node:stream/consumers";
import { Access } from "./access.ts";
import { Entra } from "./entra.ts";
import { demand, Refusal } from "./errors.ts";
import { FaultPlan } from "./faults.ts";
import { lower, parsePath } from "./ids.ts";
import { RateLimits } from "./rate-limits.ts";
import { read } from "./reads.ts";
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
  /** 0 when the connection was reset. */
  status?: number;
  answeredAt?: number;
  /** Of a refusal. */
  code?: string;
  message?: string;
  retryAfter?: number;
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
  #rateLimits = new RateLimits();

  constructor(store: Store) {
    this.#store = store;
    this.entra = new Entra(store);
    this.access = new Access(store);
    this.writes = new Writes(store, (call) => this.hooks.afterOperation.forEach((hook) => hook(call)));
  }

  async serve(request, response) {
    const url = new URL(request.url, `https://${request.headers.host}`);
    const payload = await text(request).catch(() => undefined);
    if (payload === undefined) return;
    const call = describe(request, url);
    this.calls.push(call);
    const reply = await this.#answer(call, url, request.headers, payload).catch((error) => {
      if (error instanceof Refusal) return refusalReply(call, error);
      this.crashes.push(error);
      return refusalReply(call, new Refusal(500, "SimulatorCrashed", error.stack));
    });
    Object.assign(call, { status: reply?.status ?? 0, answeredAt: Date.now() });
    if (!reply) return void response.destroy();
    let body = reply.body ? JSON.stringify(reply.body) : "";
    if (this.#store.settings.varyCase) {
      body = body.replace(
        /\/resourceGroups\/([^/"]+)/gi,
        (_, group) => `/resourcegroups/${group.toUpperCase()}`,
      );
    }
    const headers = { "content-type": "application/json", "content-length": Buffer.byteLength(body) };
    response.writeHead(reply.status, { ...headers, ...reply.headers }).end(body);
  }

  /** Undefined resets the connection. */
  async #answer(call: Call, url: URL, headers, payload: string) {
    if (call.kind === "write" && payload) call.body = parseBody(payload);
    let fault = this.faults.pick(call);
    if (call.kind === "write") {
      for (const hook of this.hooks.beforeWrite) fault = (await hook(call)) ?? fault;
    }
    if (fault?.lose === "request") return undefined;
    if (fault?.refusal) throw fault.refusal;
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
    const reply = this.writes.accept(call, url.origin, fault, (ids) => this.access.checkLinked(ids, tenants));
    for (const hook of this.hooks.afterWrite) await hook(call);
    return reply;
  }
}

function describe({ method, headers }, url: URL): Call {
  const id = decodeURIComponent(url.pathname).replace(/^\/+/, "/");
  const { subscription, group, type, name } = parsePath(id) ?? {};
  const managed = /^locations\/operation/.test(type ?? "") ? "poll" : method === "GET" ? "read" : "write";
  return {
    ...{ at: Date.now(), kind: /^\/subscriptions\//i.test(id) ? managed : "login", method },
    ...{ id, query: Object.fromEntries(url.searchParams), subscription, group, type, name },
    ...{ ifMatch: headers["if-match"], ifNoneMatch: headers["if-none-match"] },
  };
}

function parseBody(payload: string) {
  try {
    return JSON.parse(payload);
  } catch {
    throw new Refusal(400, "InvalidRequestContent", "The body is not JSON.");
  }
}

function refusalReply(call: Call, { status, code, message, retryAfter, body }: Refusal) {
  Object.assign(call, { code, message, retryAfter });
  const headers = {
    ...(retryAfter && { "retry-after": String(retryAfter) }),
    ...(status === 401 && { "www-authenticate": `Bearer error="invalid_token"` }),
  };
  return { status, headers, body };
}
