// Services as a user handles them, on any cloud.
import type { Cluster } from "./cluster.ts";
import { until } from "./wait.ts";

export const FINALIZER = "service.kubernetes.io/load-balancer-cleanup";

export type Services = Awaited<ReturnType<typeof watchServices>>;

/**
 * Fields of a Service's spec, and its `annotations` and `labels`. An annotation with no "/" gets the prefix
 * "service.beta.kubernetes.io/", and a port may be a number. In a change, null removes.
 */
export type ServiceFields = Record<string, unknown>;

export function manifest({ annotations = {}, labels, ports, ...spec }: ServiceFields) {
  const prefixed = Object.entries(annotations).map(([key, value]) => [
    key.includes("/") ? key : `service.beta.kubernetes.io/${key}`,
    value,
  ]);
  const full = ports
    ?.map((port) => (typeof port === "number" ? { port } : port))
    .map((port) => ({ name: `${port.protocol ?? "tcp"}-${port.port}`.toLowerCase(), ...port }));
  return { metadata: { annotations: Object.fromEntries(prefixed), labels }, spec: { ...spec, ports: full } };
}

export const addressesOf = (service) =>
  (service?.status.loadBalancer.ingress ?? []).map((i) => i.ip ?? i.hostname);

export const conditionOf = (service, type = "LoadBalancerReady") =>
  service?.status.conditions?.find((condition) => condition.type === type);

/** Services are named "name" or "namespace/name". `explain` adds to the message of a wait that times out. */
export async function watchServices(cluster: Cluster, explain = () => "") {
  const keyOf = (name: string) => (name.includes("/") ? name : `default/${name}`);
  const path = (name: string) => `/api/v1/namespaces/${keyOf(name).replace("/", "/services/")}`;
  const known = new Map();
  const listeners = new Set();
  const forced = new Set<string>();
  let stopWatch;

  /** Call it again after the API server has restarted. */
  async function watch() {
    stopWatch?.();
    known.clear();
    stopWatch = await cluster.watch("/api/v1/services", (type, service) => {
      if (type === "ERROR") return;
      const key = `${service.metadata.namespace}/${service.metadata.name}`;
      const previous = known.get(key);
      if (type === "DELETED") known.delete(key);
      else known.set(key, service);
      for (const listener of listeners) listener(known.get(key), previous);
    });
  }
  await watch();

  async function waitFor<T>(what: string, probe: () => T | Promise<T>, options = {}) {
    return until(what, probe, { intervalMs: 25, timeoutMs: 60_000, ...options }).catch((error) => {
      const unready = [...known.values()].filter((service) => conditionOf(service)?.status === "False");
      const lines = unready.slice(0, 5).map((s) => `${s.metadata.name}: ${conditionOf(s).message}`);
      throw new Error([error.message, ...lines, explain()].join("\n"));
    });
  }

  /** The latest version that the watch has brought. */
  const get = (name: string) => known.get(keyOf(name));

  /** Waits for the watch, so that no later wait is satisfied by an older version. */
  async function seen(name: string, written) {
    const version = (service) => Number(service.metadata.resourceVersion);
    const caughtUp = async () =>
      get(name) ? version(get(name)) >= version(written) : !(await cluster.find(path(name)));
    await waitFor(`the watch to show ${name}`, caughtUp, { intervalMs: 5 });
    return written;
  }

  /** Waits until LoadBalancerReady has this reason, such as "Held". Returns the Service. */
  const reaches = (name: string, reason: string, options = {}) =>
    waitFor(`${name} to be ${reason}`, () => conditionOf(get(name))?.reason === reason && get(name), options);

  async function events(name: string, type?: string) {
    const [namespace, own] = keyOf(name).split("/");
    const selector = `involvedObject.kind=Service,involvedObject.name=${own}${type ? `,type=${type}` : ""}`;
    return cluster.list(`/api/v1/namespaces/${namespace}/events?fieldSelector=${selector}`);
  }

  const event = (name: string, pattern: RegExp, type?: string) =>
    waitFor(
      `${type ?? "an Event"} ${pattern} on ${name}`,
      async () =>
        (await events(name, type)).find(({ reason, message }) => pattern.test(`${reason}: ${message}`)),
      { intervalMs: 100 },
    );

  /** A LoadBalancer on TCP 80, unless `fields` say otherwise. */
  async function create(name: string, fields: ServiceFields = {}) {
    const { metadata, spec } = manifest({ type: "LoadBalancer", ports: [80], ...fields });
    const [namespace, own] = keyOf(name).split("/");
    const body = { metadata: { ...metadata, name: own }, spec };
    return seen(name, await cluster.post(`/api/v1/namespaces/${namespace}/services`, body));
  }

  const gone = (name: string) =>
    waitFor(`${name} to go`, async () => !get(name) && !(await cluster.find(path(name))));

  return {
    path,
    get,
    all: () => [...known.values()].filter(({ metadata }) => metadata.name !== "kubernetes"),
    addresses: (name: string) => addressesOf(get(name)),
    /** `listener` gets the new and the previous version; either may be undefined. */
    onChange(listener: (next, previous) => void) {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
    waitFor,
    create,
    change: async (name: string, fields: ServiceFields) =>
      seen(name, await cluster.patch(path(name), manifest(fields))),
    reaches,
    ready: (name: string, options = {}) => reaches(name, "Ready", options),
    /** Creates a Service and waits until it is ready. */
    serve: (name: string, fields?: ServiceFields) => create(name, fields).then(() => reaches(name, "Ready")),
    /** Asks for the deletion and returns at once. */
    delete: (name: string) => cluster.delete(path(name)),
    gone,
    /** Deletes a Service and waits until it has gone. */
    remove: (name: string) => cluster.delete(path(name)).then(() => gone(name)),
    /** Deletes a Service and takes its finalizer off, as an impatient user does. */
    async force(name: string) {
      forced.add(get(name).metadata.uid);
      await cluster.delete(path(name));
      await cluster.patch(path(name), { metadata: { finalizers: null } }).catch(() => undefined);
      await gone(name);
    },
    wasForced: (service) => forced.has(service.metadata.uid),
    events,
    /** Waits for an Event whose "reason: message" matches. */
    event,
    warning: (name: string, pattern: RegExp) => event(name, pattern, "Warning"),
    watch,
    stop: () => stopWatch(),
  };
}
