// An API server in memory: storage, finalizers, node ports, and the list and watch protocols.
import { Readable } from "node:stream";
import { KubeError } from "../../../shared/kube/client.ts";
import { patched } from "./patch.ts";
import type { Random } from "./random.ts";
import type { Time } from "./time.ts";

const PATH = /^\/(?:api|apis\/[^/]+)\/v1(?:\/namespaces\/([^/]+)(?=\/))?\/([^/]+)(?:\/([^/]+))?(\/status)?$/;
const KINDS = ["services", "nodes", "leases", "events", "endpointslices", "namespaces"];
/** Few, so that one Service's node port is soon another's. */
const NODE_PORTS = 64;
const NO_QUERY = new Map<string, string>();

/** `by` is the process that made the change, and unset for a user. Stored objects are never changed. */
export type Change = { kind: string; next?; previous?; by? };

const keyOf = ({ namespace, name }) => (namespace ? `${namespace}/${name}` : name);
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

const texts = new WeakMap<object, string>();
/** Only for what is never changed again. */
const textOf = (object) => texts.get(object) ?? texts.set(object, JSON.stringify(object)).get(object);

/** The client only iterates over a whole reply, and a stream for each would be a tenth of a run's cost. */
export const bodyOf = (value: object): string[] => [textOf(value)];

export class ApiServer {
  listeners = new Set<(change: Change) => void>();
  /** How late watches bring a change. */
  watchLagMs = 0;
  #time: Time;
  #random: Random;
  #countsGenerations: boolean;
  #objects = new Map(KINDS.map((kind) => [kind, new Map()]));
  #version = 1;
  #log: { kind: string; version: number; line: string }[] = [];
  #compactedAt = 0;
  #watches = new Set<{ kind: string; send(line: string): void; end(): void }>();
  #lastPort = 0;

  /** Not every release of Kubernetes counts a Service's generations. */
  constructor(time: Time, random: Random, countsGenerations = false) {
    this.#time = time;
    this.#random = random;
    this.#countsGenerations = countsGenerations;
    for (const name of ["default", "kube-system"]) this.create("namespaces", { metadata: { name } });
  }

  get(kind: string, key: string) {
    return this.#objects.get(kind).get(key);
  }

  list(kind: string) {
    return [...this.#objects.get(kind).values()];
  }

  create(kind: string, object, by?) {
    if (this.get(kind, keyOf(object.metadata))) throw new KubeError(409, `${keyOf(object.metadata)} exists`);
    const metadata = { ...object.metadata, uid: this.#random.uuid(), creationTimestamp: this.#timestamp() };
    return this.#store(kind, undefined, { ...object, metadata }, by);
  }

  /** `change` returns the new version. */
  update(kind: string, key: string, change: (object) => object, by?) {
    const previous = this.#existing(kind, key);
    const next = change(previous);
    const { uid, resourceVersion, deletionTimestamp, finalizers: had = [] } = previous.metadata;
    if ((next.metadata.resourceVersion ?? resourceVersion) !== resourceVersion)
      throw new KubeError(409, "the object has been modified");
    if ((next.metadata.uid ?? uid) !== uid) throw new KubeError(422, "metadata.uid: field is immutable");
    if (deletionTimestamp && next.metadata.finalizers?.some((name) => !had.includes(name)))
      throw new KubeError(422, "no new finalizers can be added if the object is being deleted");
    return this.#store(kind, previous, { ...next, metadata: { ...next.metadata, uid, resourceVersion } }, by);
  }

  patch(kind: string, key: string, patch) {
    return this.update(kind, key, (object) => patched(object, patch));
  }

  delete(kind: string, key: string, by?) {
    const deletionTimestamp = this.#existing(kind, key).metadata.deletionTimestamp ?? this.#timestamp();
    return this.update(kind, key, (object) => patched(object, { metadata: { deletionTimestamp } }), by);
  }

  /** As after a restart: every watch ends, and none can be resumed. */
  forgetHistory() {
    this.#log = [];
    this.#compactedAt = ++this.#version;
    for (const watch of this.#watches) watch.end();
  }

  /** The body of the reply. `deliver` lets the caller's process put off, or lose, what a watch sends. */
  answer({ method, path, contentType = "", body }, by?, deliver = (send) => send()) {
    const [route, search] = path.split("?");
    const [, namespace, kind, name, status] = PATH.exec(route) ?? [];
    const query = search ? new URLSearchParams(search) : NO_QUERY;
    const unknown = !KINDS.includes(kind) || query.has("labelSelector") || query.has("fieldSelector");
    if (unknown || contentType.includes("json-patch")) throw new Error(`${method} ${path} is not simulated`);
    const key = keyOf({ namespace, name });
    const given = body && JSON.parse(body);

    if (query.has("watch")) return this.#watch(kind, query, deliver);
    if (method === "POST") return bodyOf(this.create(kind, patched(given, { metadata: { namespace } }), by));
    if (!name)
      return bodyOf({ metadata: { resourceVersion: String(this.#version) }, items: this.list(kind) });
    if (method === "GET") return bodyOf(this.#existing(kind, key));
    if (method === "DELETE") {
      const { uid } = this.#existing(kind, key).metadata;
      if ((given?.preconditions?.uid ?? uid) !== uid) throw new KubeError(409, "Precondition failed: UID");
      return bodyOf(this.delete(kind, key, by));
    }
    const change = (object) => {
      const next = method === "PUT" ? given : patched(object, given, contentType.includes("strategic"));
      if (kind === "services" && object.spec.type !== "LoadBalancer" && next.status.loadBalancer?.ingress)
        throw new KubeError(
          422,
          "status.loadBalancer.ingress: may only be used when `type` is 'LoadBalancer'",
        );
      return status ? { ...next, spec: object.spec } : { ...next, status: object.status };
    };
    return bodyOf(this.update(kind, key, change, by));
  }

  #timestamp() {
    return this.#time.date().toISOString().replace(/\.\d+/, "");
  }

  #existing(kind: string, key: string) {
    const object = this.get(kind, key);
    if (!object) throw new KubeError(404, `${kind} "${key}" not found`);
    return object;
  }

  #store(kind: string, previous, given, by) {
    const object = kind === "services" ? this.#admitService(given, previous) : given;
    if (object.metadata.finalizers?.length === 0) delete object.metadata.finalizers;
    if (previous && JSON.stringify(object) === textOf(previous)) return previous;
    object.metadata.resourceVersion = String(++this.#version);
    const gone = object.metadata.deletionTimestamp && !object.metadata.finalizers;
    if (gone) this.#objects.get(kind).delete(keyOf(object.metadata));
    else this.#objects.get(kind).set(keyOf(object.metadata), object);
    if (kind !== "leases" && kind !== "events") {
      const type = gone ? "DELETED" : previous ? "MODIFIED" : "ADDED";
      const line = `{"type":"${type}","object":${textOf(object)}}\n`;
      this.#log.push({ kind, version: this.#version, line });
      for (const watch of this.#watches) if (watch.kind === kind) watch.send(line);
    }
    for (const listener of this.listeners) listener({ kind, next: gone ? undefined : object, previous, by });
    return object;
  }

  #admitService({ metadata, spec, status }, previous) {
    const exposed = spec.type === "LoadBalancer";
    const ports = spec.ports.map((port) => {
      const kept = previous?.spec.ports.find(({ name }) => name === port.name)?.nodePort;
      return {
        ...port,
        protocol: port.protocol ?? "TCP",
        nodePort: exposed ? (kept ?? this.#freePort()) : undefined,
      };
    });
    const local = exposed && spec.externalTrafficPolicy === "Local";
    const healthCheckNodePort = local ? (previous?.spec.healthCheckNodePort ?? this.#freePort()) : undefined;
    const full = { ...spec, ipFamilies: spec.ipFamilies ?? ["IPv4"], ports, healthCheckNodePort };
    const generation = (previous?.metadata.generation ?? 0) + (same(full, previous?.spec) ? 0 : 1);
    return {
      metadata: { ...metadata, ...(this.#countsGenerations && { generation }) },
      spec: full,
      status: { ...status, loadBalancer: (exposed && status?.loadBalancer) || {} },
    };
  }

  #freePort(): number {
    const used = this.list("services").flatMap(({ spec }) => [
      spec.healthCheckNodePort,
      ...spec.ports.map(({ nodePort }) => nodePort),
    ]);
    for (;;) {
      const port = 30_000 + (this.#lastPort++ % NODE_PORTS);
      if (!used.includes(port)) return port;
    }
  }

  #watch(kind: string, query: URLSearchParams, deliver): Readable {
    const from = Number(query.get("resourceVersion"));
    if (from < this.#compactedAt) throw new KubeError(410, "too old resource version");
    const body = new Readable({ read() {} }).on("error", () => undefined);
    let last = 0;
    const send = (line: string | null) => {
      last = Math.max(last, this.#time.now() + 2 + this.watchLagMs);
      this.#time.after(last - this.#time.now(), () => deliver(() => body.destroyed || body.push(line), body));
    };
    const watch = { kind, send, end: () => void (this.#watches.delete(watch) && send(null)) };
    this.#watches.add(watch);
    for (const { line } of this.#log.filter((entry) => entry.version > from && entry.kind === kind))
      send(line);
    this.#time.after(Number(query.get("timeoutSeconds")) * 1000, watch.end);
    return body;
  }
}
