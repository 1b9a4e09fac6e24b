// Private Link services. One is found by its frontend, not by its name, and lasts as long as that frontend.
import { collectionOf, keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { PrivateLinkSettings } from "../../annotations/settings.ts";
import { LIMITS } from "../../model/limits.ts";
import { privateLinkAddressName } from "../../model/names.ts";
import {
  stateOf,
  type Frontend,
  type IpConfiguration,
  type PrivateLink,
  type Subnet,
} from "../../model/resources.ts";
import {
  CLUSTER_TAG,
  clusterTags,
  LINK_OWNER_TAG,
  tagChanges,
  tagValue,
  withOnlyTags,
  withTags,
} from "../../model/tags.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";
import { listOf, single } from "../../model/read-targets.ts";
import { isMade, type ServiceModel } from "../desired/service.ts";
import { attempt, heldError, type PlanBuilder } from "../builder.ts";
import { UPKEEP } from "../types.ts";
import { requireSubnet } from "../current/subnets.ts";
import { placeOf } from "../current/zones.ts";
import { privateLinkOn, linkedFrontends } from "../current/private-link.ts";

const KIND = "Private Link service";

/** Its connections go first, one at a time. */
export function removeLink(builder: PlanBuilder, { uid }: ServiceModel, link: PrivateLink): void {
  const scope = listOf(collectionOf(link.id));
  const connection = link.properties.privateEndpointConnections?.[0];
  builder.block(uid, builder.waitingFor(KIND, link.id));
  if (builder.busy(link, scope)) return;
  const path = connection ? { id: connection.id } : { id: link.id, etag: link.etag };
  builder.propose({
    kind: KIND,
    method: "DELETE",
    ...path,
    resource: link.id,
    requesters: [uid],
    outdates: [scope, listOf(builder.ids.loadBalancers)],
  });
}

export function planPrivateLinks(builder: PlanBuilder, models: readonly ServiceModel[]): void {
  /** Links that earlier Services of this pass are about to create, by frontend. */
  const promised = new Map<string, { loadBalancer: LoadBalancer; id: string }>();
  for (const model of models) {
    const { desired, settings } = model;
    const desiredFrontend = desired?.frontends.find(({ family }) => family === "IPv4");
    const wanted = settings.privateLink;
    if (!desired || !desiredFrontend || !wanted) continue;
    builder.read(listOf(builder.ids.privateLinks(settings.privateLinkGroup)), model.since);
    const frontend = desired.loadBalancer.frontend(desiredFrontend.name);
    // The Service is waiting for its load balancer until then.
    if (!frontend || !isMade(model)) continue;
    const { blocker } = attempt(() =>
      planLink(builder, model, wanted, desired.loadBalancer, frontend, promised),
    );
    if (blocker?.state === "held") builder.hold(model.uid, blocker.message);
    else if (blocker) builder.block(model.uid, blocker);
  }
}

function planLink(
  builder: PlanBuilder,
  model: ServiceModel,
  wanted: PrivateLinkSettings,
  loadBalancer: LoadBalancer,
  frontend: Frontend,
  promised: Map<string, { loadBalancer: LoadBalancer; id: string }>,
): void {
  const { service, settings, uid } = model;
  const scope = listOf(builder.ids.privateLinks(settings.privateLinkGroup));
  const links = builder.require<PrivateLink>(scope, model.since);
  const frontendId = loadBalancer.idOf("frontendIPConfigurations", frontend.name);
  const found = privateLinkOn(builder, model, loadBalancer, frontend);
  const current = found?.resource;
  const id = current?.id ?? `${scope.id}/${wanted.name ?? `pls-${frontend.name}`}`;
  const refuse = (message: string): never => {
    builder.recheck(scope);
    throw heldError(message);
  };

  if (found && !found.ours)
    refuse(
      `Private Link service ${found.resource.name} is on this Service's frontend and is not this cluster's. Delete it, or tag it ${CLUSTER_TAG}=${builder.clusterName}.`,
    );
  const owner = tagValue(current?.tags, LINK_OWNER_TAG);
  if (owner && !same(owner, service.key)) {
    if (wanted.customised)
      refuse(
        `Private Link service ${nameOf(id)} belongs to Service ${owner}. Remove the other azure-pls annotations here, or change its tag ${LINK_OWNER_TAG}.`,
      );
    return;
  }
  if (wanted.name && !same(wanted.name, nameOf(id)))
    refuse(
      `This frontend's Private Link service is named ${nameOf(id)} and cannot be renamed. Put that in annotation azure-pls-name.`,
    );
  if (!current) {
    const earlier = promised.get(keyOf(frontendId));
    if (earlier) return builder.block(uid, builder.waitingFor(KIND, earlier.id));
    const others = [...promised.values()];
    if (links.has(keyOf(id)) || others.some((other) => same(other.id, id)))
      refuse(
        `The name ${nameOf(id)} is taken by another Private Link service. Choose another in annotation azure-pls-name.`,
      );
    const beside = [...links.values()].filter((link) =>
      linkedFrontends(link).some((item) => item.startsWith(`${keyOf(loadBalancer.id)}/`)),
    );
    if (
      beside.length + others.filter((other) => other.loadBalancer === loadBalancer).length >=
      LIMITS.privateLinks
    ) {
      refuse(
        `Load balancer ${loadBalancer.name} has no room: Azure's limit is ${LIMITS.privateLinks} Private Link services. Share one, or use another load balancer.`,
      );
    }
    promised.set(keyOf(frontendId), { loadBalancer, id });
  }
  if (builder.busy(current, scope)) return builder.block(uid, builder.waitingFor(KIND, id));

  const subnet = requireSubnet(
    builder,
    model,
    wanted.subnet ?? (settings.subnet || builder.config.subnetName),
  );
  const ownership = { [CLUSTER_TAG]: builder.clusterName, [LINK_OWNER_TAG]: service.key };
  const tags = withTags(withOnlyTags(builder.config, current?.tags, clusterTags(builder.config)), ownership);
  const addresses = addressesFor(wanted, subnet, nameOf(id));
  const keepsAddresses = describe(current?.properties.ipConfigurations ?? []) === describe(addresses);
  const serves =
    current &&
    stateOf(current) === "succeeded" &&
    withTags(current.tags, ownership) === current.tags &&
    keepsAddresses &&
    hasOptions(current, wanted);
  if (serves ? tags === current.tags : !allowsLinks(builder, uid, subnet)) return;

  const properties = {
    ...current?.properties,
    loadBalancerFrontendIpConfigurations: current?.properties.loadBalancerFrontendIpConfigurations ?? [
      { id: frontendId },
    ],
    ipConfigurations: keepsAddresses ? current?.properties.ipConfigurations : addresses,
    enableProxyProtocol: wanted.proxyProtocol,
    fqdns: wanted.fqdns,
    visibility: { subscriptions: wanted.visibility },
    autoApproval: { subscriptions: wanted.autoApproval },
  };
  const body = { ...(current ?? placeOf(builder.config)), tags, properties };
  const outdates = [listOf(collectionOf(id)), listOf(builder.ids.loadBalancers)] as const;
  builder.propose({
    kind: KIND,
    method: "PUT",
    id,
    resource: id,
    etag: current?.etag,
    create: !current,
    body,
    // Tags never hold an address.
    requesters: [serves ? UPKEEP : uid],
    changes: serves ? new Map([[UPKEEP, tagChanges(current.tags, tags)]]) : undefined,
    outdates,
  });
  builder.warnOfFailure(uid, id, UPKEEP);
}

/** Azure wants the subnet's policies off first. That is never undone. */
function allowsLinks(builder: PlanBuilder, uid: string, subnet: Subnet): boolean {
  const scope = single(subnet.id);
  const off = same(subnet.properties.privateLinkServiceNetworkPolicies, "Disabled");
  if (off && stateOf(subnet) === "succeeded") return true;
  builder.block(uid, builder.waitingFor("subnet", subnet.id));
  if (builder.busy(subnet, scope)) return false;
  const body = {
    ...subnet,
    properties: { ...subnet.properties, privateLinkServiceNetworkPolicies: "Disabled" },
  };
  builder.propose({
    kind: "subnet",
    method: "PUT",
    id: subnet.id,
    resource: subnet.id,
    etag: subnet.etag,
    body,
    requesters: [uid],
    outdates: [scope],
  });
  return false;
}

function addressesFor(
  { addresses, count }: PrivateLinkSettings,
  subnet: Subnet,
  link: string,
): IpConfiguration[] {
  return Array.from({ length: count }, (_, at) => {
    const address = addresses[at];
    return {
      name: privateLinkAddressName(
        subnet.name,
        link,
        address ? `static-${address}` : `dynamic-${at - addresses.length}`,
      ),
      properties: {
        subnet: { id: subnet.id },
        primary: at === 0,
        privateIPAddressVersion: "IPv4",
        privateIPAllocationMethod: address ? "Static" : "Dynamic",
        privateIPAddress: address,
      },
    };
  });
}

/** All that matters about a list of NAT addresses. Their names do not. */
function describe(addresses: readonly IpConfiguration[]): string {
  const one = ({ properties: p }: IpConfiguration) =>
    [
      keyOf(p.subnet?.id ?? ""),
      same(p.privateIPAllocationMethod, "Static") ? p.privateIPAddress : "",
      p.primary ?? false,
    ].join(" ");
  return addresses.map(one).sort().join();
}

function hasOptions({ properties }: PrivateLink, wanted: PrivateLinkSettings): boolean {
  const equal = (a: readonly string[] = [], b: readonly string[]) =>
    new Set(a).symmetricDifference(new Set(b)).size === 0;
  return (
    (properties.enableProxyProtocol ?? false) === wanted.proxyProtocol &&
    equal(properties.fqdns, wanted.fqdns) &&
    equal(properties.visibility?.subscriptions, wanted.visibility) &&
    equal(properties.autoApproval?.subscriptions, wanted.autoApproval)
  );
}
