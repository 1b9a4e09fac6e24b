// What every kind of resource has in common: how a body becomes a stored version, and that a reply.
import { demand, demandAtMost, demandUnique, notFound, Refusal } from "./errors.ts";
import { clone, lastSegment, lower, parentOf, parsePath, rootOf, same, within } from "./ids.ts";
import { kindOf } from "./kinds/index.ts";
import { demandName } from "./kinds/common.ts";
import type { Store } from "./store.ts";

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** A PUT may give the whole target of these, and only its ID is kept. */
const LINKS = ["subnet", "publicIPAddress", "loadBalancerFrontendIpConfigurations"];
const bareLinks = (link) => (Array.isArray(link) ? link.map(bareLinks) : { id: link.id });

/** The stored resource that a request for `id` is about, and the list that `id` lies in if it is a child. */
export function locate(id: string): { id: string; childKey?: string } {
  if (kindOf(id)) return { id };
  const collection = id.split("/").at(-2);
  const childKey = kindOf(parentOf(id))?.children?.find((key) => same(key, collection));
  demand(childKey, "InvalidResourceType", `There is no resource type for ${id}.`);
  return { id: parentOf(id), childKey };
}

/** Checks a PUT (or, with no body, a DELETE). Returns the version to store, or undefined to delete. */
export function prepare(store: Store, target: string, body?) {
  const { id, childKey } = locate(target);
  const previous = store.get(id);
  let next = clone(body);
  if (childKey) {
    if (!previous) throw notFound(id);
    const name = lastSegment(target);
    const children = clone(previous.properties[childKey]);
    const at = children.findIndex((child) => same(child.name, name));
    children.splice(at < 0 ? children.length : at, 1, ...(next ? [{ ...next, name }] : []));
    next = clone(previous);
    next.properties[childKey] = children;
  } else if (next?.properties) {
    for (const key of kindOf(id).keptChildren ?? []) next.properties[key] = clone(previous?.properties[key]);
  }
  if (next) {
    next = normalise(store, id, next, previous);
    checkReferences(store, next, previous);
    kindOf(id).prepare?.(next, previous, store);
  }
  for (const gone of removedIds(previous, next)) {
    const users = store.users(gone).filter(({ owner }) => !same(owner, id));
    (kindOf(id).checkRemoval ?? demandUnused)(gone, users, store);
  }
  return next;
}

/** Stores what `prepare` returned. */
export function commit(store: Store, id: string, next, provisioningState: string) {
  const kind = kindOf(id);
  const previous = store.get(id);
  const version = next && { ...next, properties: { ...next.properties, provisioningState } };
  if (version && provisioningState === "Succeeded") kind.finish?.(version, store);
  for (const gone of removedIds(previous, next)) kind.removed?.(gone, store);
  store.set(id, version);
}

/** The reply for a stored version. It shares parts with that version. */
export function view(store: Store, resource, query = {}) {
  const kind = kindOf(resource.id);
  const shown = { ...resource, hidden: undefined, properties: { ...resource.properties } };
  const { provisioningState } = resource.properties;
  for (const key of kind.children ?? []) {
    shown.properties[key] = resource.properties[key].map((child) => ({
      ...child,
      etag: resource.etag,
      type: `${resource.type}/${key}`,
      properties: { ...child.properties, provisioningState },
    }));
  }
  kind.view?.(shown, store, query);
  return shown;
}

const texts = new WeakMap<object, string>();

/** `view` as JSON. All that a network resource shows gives it a new version, so each is rendered once. */
export function viewText(store: Store, resource, query = {}): string {
  if (kindOf(resource.id).compute) return JSON.stringify(view(store, resource, query));
  if (!texts.has(resource)) texts.set(resource, JSON.stringify(view(store, resource)));
  return texts.get(resource);
}

/** Like `view`, for the part of `resource` that has the ID `target`. */
export function viewAt(store: Store, target: string, resource, query = {}) {
  const { childKey } = locate(target);
  const shown = resource && view(store, resource, query);
  return childKey ? shown?.properties[childKey].find(({ id }) => same(id, target)) : shown;
}

/** The references of `next` that `previous` did not have. */
function newReferences(next, previous) {
  const referencesOf = (resource) => (resource && kindOf(resource.id).references?.(resource)) ?? [];
  const known = new Set(referencesOf(previous).map(({ to }) => lower(to)));
  return referencesOf(next).filter(({ to }) => !known.has(lower(to)));
}

function demandUnused(id, users) {
  demand(users.length === 0, "InUseResourceCannotBeDeleted", `${id} is in use by ${users[0]?.from}.`);
}

function removedIds(previous, next): string[] {
  const idsOf = (resource) =>
    resource
      ? [resource, ...(kindOf(resource.id).children ?? []).flatMap((key) => resource.properties[key])].map(
          ({ id }) => id,
        )
      : [];
  const kept = new Set(idsOf(next).map(lower));
  return idsOf(previous).filter((id) => !kept.has(lower(id)));
}

/** Compute keeps what a PUT leaves out, but replaces lists and tags. */
function overlay(base, patch) {
  if (!isObject(base) || !isObject(patch)) return patch;
  const entries = Object.entries(patch).map(([k, value]) => [
    k,
    k === "tags" ? value : overlay(base[k], value),
  ]);
  return { ...base, ...Object.fromEntries(entries) };
}

function normalise(store: Store, id: string, body, previous) {
  const kind = kindOf(id);
  demand(isObject(body), "InvalidRequestContent", "The body must be a JSON object.");
  // An instance is where its scale set is.
  if (previous && kind.type.includes("/")) body.location ??= previous.location;
  demand(body.location, "LocationRequired", "The location property is required.");
  demand(!body.id || same(body.id, id), "InvalidResourceId", `The body's ID is ${body.id}, not ${id}.`);
  if (previous && !same(previous.location, body.location)) {
    throw new Refusal(409, "InvalidResourceLocation", `${id} already exists in ${previous.location}.`);
  }
  const next = previous && kind.compute ? overlay(clone(previous), body) : body;
  next.id = previous?.id ?? id;
  next.name = previous?.name ?? body.name ?? lastSegment(id);
  next.type = `${parsePath(id).provider}/${kind.type}`;
  next.hidden = previous?.hidden ?? body.hidden;
  demand(
    !previous || same(previous.extendedLocation?.name, body.extendedLocation?.name) || kind.compute,
    "ExtendedLocationCannotBeChanged",
    `The extended location of ${id} cannot change.`,
  );
  demand(
    !(next.extendedLocation && next.zones?.length),
    "ZonesNotSupportedInExtendedLocation",
    `${id} is in an extended location, which has no zones.`,
  );
  demandName(lastSegment(id));
  checkTags(next.tags ?? {}, store.settings.limits.tags);

  const parts = [next];
  next.properties ??= {};
  for (const key of kind.children ?? []) {
    const children = (next.properties[key] ??= []);
    for (const child of children) {
      demandName(child.name);
      child.id = `${next.id}/${key}/${child.name}`;
      parts.push(child);
    }
    demandUnique(
      children.map(({ name }) => lower(name)),
      "DuplicateResourceName",
      `${key} have the name`,
    );
  }
  for (const part of parts) {
    delete part.etag;
    if (part !== next) delete part.type;
    part.properties ??= {};
    for (const key of LINKS) part.properties[key] &&= bareLinks(part.properties[key]);
    for (const key of ["provisioningState", ...(kind.readOnly?.(part === next) ?? [])])
      delete part.properties[key];
  }
  if (!kind.compute) next.properties.resourceGuid = previous?.properties.resourceGuid ?? store.uuid();
  return next;
}

function checkTags(tags, limit: number) {
  const keys = Object.keys(tags);
  demandAtMost(keys.length, limit, "TooManyTags", "tags");
  demandUnique(keys.map(lower), "DuplicateTagName", "tags have the name");
  for (const [key, value] of Object.entries(tags)) {
    demand(/^[^<>%&\\?/]{1,512}$/.test(key), "InvalidTagName", `The tag name ${key} is not valid.`);
    demand(typeof value === "string", "InvalidTagValue", `The value of tag ${key} must be a string.`);
    demandAtMost(value.length, 256, "InvalidTagValueLength", `characters in the value of tag ${key}`);
  }
}

function checkReferences(store: Store, next, previous) {
  for (const { from, to } of newReferences(next, previous)) {
    const root = store.get(rootOf(to));
    const usable = !within(to, next.id) && store.find(to) && root.properties.provisioningState !== "Deleting";
    demand(usable, "InvalidResourceReference", `${to}, which ${from} refers to, was not found.`);
  }
}
