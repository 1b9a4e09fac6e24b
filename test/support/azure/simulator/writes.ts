import { unprovisionedDependency } from "./dependencies.ts";
import { busy, demand, locked, notFound, Refusal, staleEtag, superseded } from "./errors.ts";
import { lower, parsePath, same } from "./ids.ts";
import { migrateToIpBased } from "./kinds/backend-pool.ts";
import { instances } from "./kinds/compute.ts";
import { kindOf } from "./kinds/index.ts";
import { commit, locate, prepare, viewAt } from "./resources.ts";
import { LOCATION } from "./settings.ts";
import { sameContent, type Store } from "./store.ts";

/** Azure signs the URL of an operation, which makes it over 3,000 characters long. */
const SIGNATURE = { t: "6".repeat(18), c: "C".repeat(2700), s: "S".repeat(342), h: "H".repeat(43) };
const SIGNED = String(new URLSearchParams(SIGNATURE));

const valueOf = (setting, ...args) => (typeof setting === "function" ? setting(...args) : setting);

/**
 * Writes and their long-running operations. As in Azure, a resource shows what was asked for as soon as
 * the write is accepted, and keeps showing it if the operation fails; `provisioningState` tells which.
 */
export class Writes {
  #store: Store;
  #onEnd;
  #operations = new Map();
  #running = new Map();

  constructor(store: Store, onEnd: (call) => void) {
    this.#store = store;
    this.#onEnd = onEnd;
  }

  /** Whether an operation is running on this resource, or on any. */
  busy(id?: string): boolean {
    return id ? this.#running.has(lower(id)) : this.#running.size > 0;
  }

  stop() {
    for (const { cancel } of this.#running.values()) cancel();
  }

  accept(call, origin: string, given) {
    if (call.method === "POST") return this.#act(call);
    const store = this.#store;
    const { id } = locate(call.id);
    const deleting = call.method === "DELETE";
    const existed = Boolean(store.find(call.id));
    if (deleting && !existed && !call.ifMatch) return { status: 204 };
    if (!existed && kindOf(id) === instances) throw notFound(id);
    demand(deleting || call.body, "InvalidRequestContent", "A PUT needs a body.");
    this.#checkPreconditions(call, id, existed);

    const next = prepare(store, call.id, deleting ? undefined : call.body);
    const fault = this.#dependencyFault(next) ?? given;
    this.#running.get(lower(id))?.end("Canceled", superseded());
    const previous = store.get(id);
    const stateBefore = previous?.properties.provisioningState;
    const applied = !fault?.notApplied;
    if (next && applied) commit(store, id, next, "Updating");
    else store.setState(id, next ? "Updating" : "Deleting");

    const { type, compute } = kindOf(id);
    const idle = !compute && stateBefore === "Succeeded" && sameContent(previous, next);
    const latencyMs = fault?.latencyMs ?? (idle ? 0 : valueOf(store.settings.latencyMs, call));
    const operation = this.#start(call, id, latencyMs, () => {
      if (fault?.operation === "Failed") store.setState(id, "Failed");
      else if (!applied) store.setState(id, stateBefore === "Failed" ? "Failed" : "Succeeded");
      else if (store.get(id)) commit(store, id, next && store.get(id), "Succeeded");
      operation.end(fault?.operation ?? "Succeeded", fault?.error);
    });
    const { location, ...headers } = { ...linksTo(operation, id, origin), ...this.#hint(operation) };
    if (deleting)
      return { status: type === "networkInterfaces" ? 200 : 202, headers: { ...headers, location } };

    const status = existed ? 200 : 201;
    if (type === "networkInterfaces" && latencyMs === 0 && !fault?.operation) {
      operation.finish();
      return { status, body: viewAt(store, call.id, store.get(id)) };
    }
    const body = viewAt(store, call.id, applied ? store.get(id) : next);
    // A reply can say Succeeded and still name an operation, and then only the operation tells.
    const claimsSuccess = idle || (same(call.type, "loadBalancers") && !headers["retry-after"]);
    body.properties.provisioningState = claimsSuccess
      ? "Succeeded"
      : compute && !existed
        ? "Creating"
        : "Updating";
    return { status, headers, body };
  }

  /** Answers a request to an Azure-AsyncOperation or Location URL. */
  poll(call) {
    const [collection, name] = call.id.split("/").slice(-2);
    const operation = this.#operations.get(name);
    if (!operation) throw notFound(call.id);
    const signed = Object.entries(SIGNATURE).every(([key, value]) => call.query[key] === value);
    demand(signed, "InvalidOperationSignature", "The URL is not the one that was given out.");
    const { status, error } = operation;
    operation.polls++;
    const headers = status === "InProgress" ? this.#hint(operation) : {};
    if (collection === "operations") return { status: 200, headers, body: { status, ...error?.body } };
    if (error) throw error;
    return { status: status === "InProgress" ? 202 : 200, headers };
  }

  #hint({ call, polls, latencyMs }) {
    const seconds = valueOf(this.#store.settings.retryAfterSeconds, call, polls, latencyMs);
    return seconds > 0 ? { "retry-after": String(seconds) } : {};
  }

  #dependencyFault(next) {
    const error = next && unprovisionedDependency(next, this.#store);
    if (!error) return undefined;
    const late = error.status === 429 && this.#store.settings.whenDependencyIsBusy === "fail";
    if (!late || !this.#store.get(next.id)) throw error;
    return { operation: "Failed", error, notApplied: true, latencyMs: 0 };
  }

  #checkPreconditions({ ifMatch, ifNoneMatch }, id: string, existed: boolean) {
    const present = this.#store.get(id);
    const stale = ifMatch && (!present || (ifMatch !== "*" && ifMatch !== present.etag));
    if (stale || (ifNoneMatch === "*" && existed)) throw staleEtag(id);
    if (!this.busy(id)) return;
    const { whenBusy } = this.#store.settings;
    if (whenBusy === "locked") throw kindOf(id).compute ? busy(id) : locked(id);
    if (whenBusy === "conflict" || present?.properties.provisioningState === "Deleting") throw busy(id);
  }

  #start(call, id: string, latencyMs: number, finish: () => void) {
    const operation = {
      ...{ name: this.#store.uuid(), call, latencyMs, finish },
      ...{ status: "InProgress", error: undefined, polls: 0 },
      cancel: this.#store.clock.after(latencyMs, finish),
      end: (status, error) => {
        operation.cancel();
        this.#running.delete(lower(id));
        Object.assign(operation, { status, error });
        Object.assign(call, { outcome: status, endedAt: this.#store.time() });
        this.#onEnd(call);
      },
    };
    this.#operations.set(operation.name, operation);
    this.#running.set(lower(id), operation);
    return operation;
  }

  #act(call) {
    if (!same(call.type, "loadBalancers/migrateToIpBased")) {
      throw new Refusal(405, "MethodNotAllowed", `${call.id} takes no POST.`);
    }
    const id = call.id.slice(0, call.id.lastIndexOf("/"));
    if (!this.#store.get(id)) throw notFound(id);
    if (this.busy(id)) throw busy(id);
    const pools = call.body?.pools ?? [];
    migrateToIpBased(id, pools, this.#store);
    Object.assign(call, { outcome: "Succeeded", endedAt: this.#store.time() });
    this.#onEnd(call);
    return { status: 200, body: { migratedPools: pools } };
  }
}

function linksTo({ name, call }, id: string, origin: string) {
  const { subscription, provider } = parsePath(id);
  const base = `${origin}/subscriptions/${subscription}/providers/${provider}/locations/${LOCATION}`;
  const url = (collection) =>
    `${base}/${collection}/${name}?api-version=${call.query["api-version"]}&${SIGNED}`;
  return { "azure-asyncoperation": url("operations"), location: url("operationResults") };
}
