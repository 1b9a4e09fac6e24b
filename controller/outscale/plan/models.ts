// Each Service with what it asks for and what it already has.
import { quote } from "../../../shared/text.ts";
import type { Service, ServiceSpec } from "../../cluster/service.ts";
import { placement } from "../annotations/catalogue.ts";
import { readSettings, type Settings } from "../annotations/settings.ts";
import type { Group, LoadBalancer } from "../api/resources.ts";
import * as tag from "../tags.ts";
import { isPublished, serviceNamedBy, type Candidacy, type Ownership } from "./ownership.ts";
import { byName, index, type Snapshot } from "./snapshot.ts";

export interface ServiceModel {
  readonly service: Service;
  readonly settings: Settings;
  /** By instance: the load balancer that serves it, if there is one yet. */
  readonly instances: readonly (LoadBalancer | undefined)[];
  /** All that it owns, including any that the Go provider left behind on a rename. */
  readonly loadBalancers: readonly LoadBalancer[];
  /** The security groups that were created for it. */
  readonly groups: readonly Group[];
  /** What looks like its own, but is not proven to be. */
  readonly unproven: readonly Candidacy<LoadBalancer | Group>[];
  /** Why it cannot have a name that it still needs. */
  readonly conflict: string | undefined;
}

/** A spec is replaced only when it changes, and belongs to one Service. */
const settingsBySpec = new WeakMap<ServiceSpec, Settings>();

export function settingsOf(service: Service): Settings {
  const settings = settingsBySpec.get(service.spec) ?? readSettings(service);
  settingsBySpec.set(service.spec, settings);
  return settings;
}

/** One model for each Service, in order. The oldest must come first, because it wins a tie. */
export function buildModels(
  services: readonly Service[],
  snapshot: Snapshot,
  ownership: Ownership,
): ServiceModel[] {
  const requesters = services.map((service) => ({ service, settings: settingsOf(service) }));
  const candidacies = ownership.assignLoadBalancers(requesters);
  const candidaciesOf = index(candidacies, ({ service }) => [service.uid]);
  /** By name, the Service that has the load balancer or will create it. */
  const holders = new Map(
    candidacies.filter(isProven).map(({ resource, service }) => [resource.name, service]),
  );

  const models = requesters.map(({ service, settings: asked }) => {
    const own = candidaciesOf(service.uid);
    const loadBalancers = own.filter(isProven).map(resourceOf).sort(byName);
    const settings = withFixedCount(service, asked, loadBalancers);
    const instances = assignInstances(service, settings.names, loadBalancers);
    const missing = settings.names.filter((_, at) => !instances[at]);
    const [conflict] = missing.flatMap((name) => {
      const [taken, holder] = [snapshot.loadBalancers.get(name), holders.get(name)];
      const doubt = own.find(({ resource }) => resource === taken)?.evidence.reason;
      const why = holder ? `belongs to Service ${holder.key}` : taken && whyTaken(taken, doubt, ownership);
      return why
        ? `The load balancer name ${name} ${why}. Choose another with annotation ${placement.name.key}.`
        : [];
    });
    if (service.spec.intent === "ensure" && settings.mayCreate && !conflict)
      for (const name of missing) holders.set(name, service);
    return { service, settings, instances, loadBalancers, conflict };
  });

  const groupsOf = index(ownership.assignGroups(models), ({ service }) => [service.uid]);
  return models.map((model) => {
    const { uid } = model.service;
    const unproven = [...candidaciesOf(uid), ...groupsOf(uid)].filter((item) => !isProven(item));
    return { ...model, groups: groupsOf(uid).filter(isProven).map(resourceOf), unproven };
  });
}

const isProven = ({ evidence }: Candidacy<unknown>): boolean => evidence.ours;
const resourceOf = <T>({ resource }: Candidacy<T>): T => resource;

function whyTaken(loadBalancer: LoadBalancer, doubt: string | undefined, ownership: Ownership): string {
  if (doubt) return `is taken by one that the Service may not adopt, because ${doubt}`;
  const until = ownership.retainedUntil(loadBalancer);
  const { namespace, name = "" } = serviceNamedBy(loadBalancer);
  const service = `Service ${quote(namespace ? `${namespace}/${name}` : name)}`;
  if (until) return `is kept until ${new Date(until).toISOString()} for the public address of ${service}`;
  const [cluster] = tag.clusterIdsOf(loadBalancer.tags);
  if (cluster === undefined) return "belongs to a load balancer that no cluster made";
  return `belongs to ${name ? `${service} of ` : ""}cluster ${quote(cluster)}`;
}

/** Where the names cannot be read, or their number has changed, the load balancers that serve go on serving. */
function withFixedCount(
  service: Service,
  settings: Settings,
  loadBalancers: readonly LoadBalancer[],
): Settings {
  const count = service.ingress.length;
  const published = loadBalancers.filter((item) => isPublished(service, item));
  const names = (published.length > 0 ? published : loadBalancers).map(({ name }) => name);
  if (names.length === 0) return settings;
  if (settings.held.has("names")) return { ...settings, names };
  if (count === 0 || count === settings.names.length) return settings;
  const hold = `The number of instances is fixed at ${count}. Set annotation ${placement.instances.key} back, or create the Service again.`;
  return { ...settings, names, holds: [...settings.holds, hold] };
}

/** A load balancer whose address is in use goes on serving, whatever the name annotation says now. */
function assignInstances(service: Service, names: readonly string[], loadBalancers: readonly LoadBalancer[]) {
  const rank = (loadBalancer: LoadBalancer) =>
    isPublished(service, loadBalancer) ? 0 : names.includes(loadBalancer.name) ? 1 : 2;
  const serving = loadBalancers.toSorted((a, b) => rank(a) - rank(b)).slice(0, names.length);
  const renamed = serving.filter(({ name }) => !names.includes(name));
  return names.map((name) => serving.find((loadBalancer) => loadBalancer.name === name) ?? renamed.shift());
}

/**
 * Second load balancers that we made ourselves, when a lagging list hid the first across a change of name.
 * Beside one that Go made, ours is not a spare: its address has been in use.
 */
export function sparesOf({ service, instances, loadBalancers }: ServiceModel): LoadBalancer[] {
  const isOurs = ({ tags }: LoadBalancer) => tags[tag.UID_TAG] === service.uid;
  if (!instances.every((item) => item && isOurs(item))) return [];
  return loadBalancers.filter(
    (item) => isOurs(item) && !instances.includes(item) && !isPublished(service, item),
  );
}
