import { demand, notFound } from "./errors.ts";
import { lower, parentOf, parsePath, rootOf, same } from "./ids.ts";
import { instanceView, interfacesOf, isFlexible } from "./kinds/compute.ts";
import { kindOf } from "./kinds/index.ts";
import { locate, view, viewAt, viewText } from "./resources.ts";
import { LOCATION } from "./settings.ts";
import type { Store } from "./store.ts";

/** Answers a GET, with an object or JSON text. `url` is the request's own, for the link to the next page. */
export function read(store: Store, call, url: URL, fault) {
  const { id, query } = call;
  const { group, provider, type, collection } = parsePath(id);
  if (!provider)
    return { id, name: group, location: LOCATION, properties: { provisioningState: "Succeeded" } };
  if (!type) return describeProvider(store, id, provider);

  const owner = id.slice(0, id.lastIndexOf("/"));
  if (/\/instanceView$/i.test(id)) return instanceView(existing(store, owner, "ResourceNotFound"));
  const lagging = (id) => (fault?.staleMs ? store.past(id, fault.staleMs) : store.get(id));
  if (collection) return page(slotsOf(store, id, query, lagging), url, store.settings.pageSize, fault);

  if (same(type, "virtualMachineScaleSets/virtualMachines/networkInterfaces")) {
    const found = interfacesOf(existing(store, parentOf(id))).find((nic) => same(nic.id, id));
    if (!found) throw notFound(id, "NotFound");
    return found;
  }
  const { id: root, childKey } = locate(id);
  const show = (version) =>
    version && (childKey ? viewAt(store, id, version, query) : viewText(store, version, query));
  const found = show(lagging(root)) ?? (fault?.missesNew ? undefined : show(store.get(root)));
  if (!found) throw notFound(id, childKey && store.get(root) ? "NotFound" : undefined);
  return found;
}

function existing(store: Store, id: string, code = "ParentResourceNotFound") {
  const resource = store.get(id);
  if (!resource) throw notFound(id, code);
  return resource;
}

/**
 * One function for each place in the list, which renders its item. A deleted resource leaves an empty
 * place, so that a deletion between two pages makes no other item slip through.
 */
function slotsOf(store: Store, path: string, query, lagging) {
  const { type, group } = parsePath(path);
  const owner = path.slice(0, path.lastIndexOf("/"));
  const ready = (items) => items.map((item) => () => JSON.stringify(item));

  if (/^virtualMachineScaleSets\/./i.test(type)) {
    const set = existing(store, rootOf(path));
    if (/networkInterfaces$/i.test(type)) {
      demand(!isFlexible(set), "BadRequest", "A flexible scale set's NICs are ordinary resources.");
      const machines = same(owner, set.id)
        ? store.list(`${owner}/virtualMachines`)
        : [existing(store, owner)];
      return ready(machines.flatMap(interfacesOf));
    }
    if (isFlexible(set)) {
      const members = store.users(set.id).map(({ owner }) => store.get(owner));
      return ready(members.map(({ id, name, location }) => ({ id, name, instanceId: name, location })));
    }
  }
  const { childKey } = locate(`${path}/any`);
  if (childKey) return ready(view(store, existing(store, owner)).properties[childKey]);

  const scaleSetId = /^'virtualMachineScaleSet\/id' eq '(.+)'$/i.exec(query.$filter ?? "")?.[1];
  if (kindOf(`${path}/any`).type === "virtualMachines") {
    demand(!query.$filter || scaleSetId, "BadRequest", `The filter ${query.$filter} is not supported.`);
    const expandable = !query.$expand || scaleSetId || store.list(path).length === 0;
    demand(expandable, "BadRequest", "Listing VMs with $expand needs a scale set filter.");
    demand(!query.statusOnly || !group, "BadRequest", "statusOnly is for lists of a whole subscription.");
  }
  return store.idsIn(path).map((id) => () => {
    const resource = lagging(id);
    const wanted =
      resource && (!scaleSetId || same(resource.properties.virtualMachineScaleSet?.id, scaleSetId));
    return wanted ? viewText(store, resource, query) : undefined;
  });
}

function page(slots, url: URL, size: number, fault) {
  let at = Number(url.searchParams.get("$skiptoken") ?? 0);
  const value = [];
  for (; !fault?.emptyPage && at < slots.length && value.length < size; at++) {
    const item = slots[at]();
    if (item) value.push(item);
  }
  if (at >= slots.length && !fault?.emptyPage) return `{"value":[${value}]}`;
  const next = new URL(url);
  next.searchParams.set("$skiptoken", String(at));
  next.searchParams.set("page", String(Number(url.searchParams.get("page") ?? 1) + 1));
  return `{"value":[${value}],"nextLink":${JSON.stringify(next.href)}}`;
}

function describeProvider(store: Store, id: string, namespace: string) {
  const zoneMappings = [
    { location: "West Europe", zones: ["2", "1"] },
    { location: "West US", zones: [] },
    { location: "East US", zones: store.settings.zones.toReversed() },
  ];
  const types = lower(namespace) === "microsoft.compute" ? ["availabilitySets", "virtualMachines"] : [];
  const resourceTypes = types.map((resourceType) => ({
    resourceType,
    locations: zoneMappings.map(({ location }) => location),
    ...(resourceType === "virtualMachines" && { zoneMappings }),
  }));
  return { id, namespace, registrationState: "Registered", resourceTypes };
}
