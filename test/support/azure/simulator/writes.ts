import { randomUUID } from "node:crypto";
import { busy, demand, locked, notFound, Refusal, staleEtag, superseded } from "./errors.ts";
import { lower, parsePath, same } from "./ids.ts";
import { migrateToIpBased } from "./kinds/backend-pool.ts";
import { instances } from "./kinds/compute.ts";
import { kindOf } from "./kinds/index.ts";
import { commit, locate, newReferences, prepare, viewAt } from "./resources.ts";
import { LOCATION } from "./settings.ts";
import type { Store } from "./store.ts";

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
    for (const { timer } of this.#running.values()) clearTimeout(timer);
  }

  /** `authorise` is given the IDs that the write newly refers to. */
  accept(call, origin: string, fault, authorise: (linked: string[]) => void) {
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
    authorise(newReferences(next, store.get(id)).map(({ to }) => to));
    this.#running.get(lower(id))?.end("Canceled", superseded());
    const stateBefore = store.get(id)?.properties.provisioningState;
    const applied = !fault?.notApplied;
    if (next && applied) commit(store, id, next, "Updating");
    else store.setState(id, next ? "Updating" : "Deleting");

    const headers = this.#start(call, id, origin, fault, () => {
      if (fault?.operation === "Failed") store.setState(id, "Failed");
      else if (!applied) store.setState(id, stateBefore === "Failed" ? "Failed" : "Succeeded");
      else if (store.get(id)) commit(store, id, next && store.get(id), "Succeeded");
    });
    if (deleting) return { status: 202, headers };
    delete headers.location;
    const body = viewAt(store, call.id, applied ? store.get(id) : next);
    // Azure was seen to claim success in this reply while the operation was still running.
    if (kindOf(id).type === "loadBalancers") body.properties.provisioningState = "Succeeded";
    return { status: existed ? 200 : 201, headers, body };
  }

  /** Answers a request to an Azure-AsyncOperation or Location URL. */
  poll(call) {
    const [collection, name] = call.id.split("/").slice(-2);
    const operation = this.#operations.get(name);
    if (!operation) throw notFound(call.id);
    const { status, error } = operation;
    const headers = status === "InProgress" ? this.#hint() : {};
    if (collection === "operations") return { status: 200, headers, body: { status, ...error?.body } };
    if (error) throw error;
    return { status: status === "InProgress" ? 202 : 200, headers };
  }

  #hint() {
    const seconds = this.#store.settings.retryAfterSeconds;
    return seconds > 0 ? { "retry-after": String(seconds) } : {};
  }

  #checkPreconditions({ ifMatch, ifNoneMatch }, id: string, existed: boolean) {
    const present = this.#store.get(id);
    const stale = ifMatch && (!present || (ifMatch !== "*" && ifMatch !== present.etag));
    if (stale || (ifNoneMatch === "*" && existed)) throw staleEtag(kindOf(id).compute ? [] : undefined);
    if (!this.busy(id)) return;
    const { whenBusy } = this.#store.settings;
    if (whenBusy === "locked") throw locked(id);
    if (whenBusy === "conflict" || present?.properties.provisioningState === "Deleting") throw busy(id);
  }

  #start(call, id: string, origin: string, fault, settle: () => void) {
    const { latencyMs } = this.#store.settings;
    const name = randomUUID();
    const operation = {
      status: "InProgress",
      error: undefined,
      timer: setTimeout(
        () => {
          settle();
          operation.end(fault?.operation ?? "Succeeded", fault?.error);
        },
        typeof latencyMs === "function" ? latencyMs(call) : latencyMs,
      ),
      end: (status, error) => {
        clearTimeout(operation.timer);
        this.#running.delete(lower(id));
        Object.assign(operation, { status, error });
        Object.assign(call, { outcome: status, endedAt: Date.now() });
        this.#onEnd(call);
      },
    };
    this.#operations.set(name, operation);
    this.#running.set(lower(id), operation);
    const { subscription, provider } = parsePath(id);
    const base = `${origin}/subscriptions/${subscription}/providers/${provider}/locations/${LOCATION}`;
    const url = (collection) => `${base}/${collection}/${name}?api-version=${call.query["api-version"]}`;
    return { "azure-asyncoperation": url("operations"), location: url("operationResults"), ...this.#hint() };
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
    Object.assign(call, { outcome: "Succeeded", endedAt: Date.now() });
    this.#onEnd(call);
    return { status: 200, body: { migratedPools: pools } };
  }
}
