// What others have beside the cluster. All of it looks like ours, and none of it may change.
import { createHash } from "node:crypto";
import type { SimulatedAzure } from "../../support/azure/simulator/azure.ts";
import { lower, rootOf } from "../../support/azure/simulator/ids.ts";
import { firewallOf } from "../../support/azure/simulator/traffic.ts";
import type { World } from "../harness/world.ts";
import { baseOf } from "./judge.ts";

export const GROUP = "networkSecurityGroups/nsg";
const TWIN = { group: "twin" };

export function freePriority({ securityRules }, from = 500): number {
  const taken = securityRules.some(({ properties }) => properties.priority === from);
  return taken ? freePriority({ securityRules }, from + 1) : from;
}

export const securityRule = (name: string, priority: number, destination: string) => ({
  name,
  properties: {
    ...{ priority, access: "Allow", direction: "Inbound", protocol: "Tcp" },
    ...{ sourceAddressPrefix: "Internet", sourcePortRange: "*" },
    ...{ destinationAddressPrefixes: [destination], destinationPortRanges: ["80"] },
  },
});

export class Neighbours {
  /** The addresses that others have opened port 80 of, in the security group that we share. */
  addresses: string[] = [];
  #world: World;
  #azure: SimulatedAzure;
  #foreign: Set<string>;
  /** By ID, the words that others have put into a resource which we write too. */
  #marks = new Map<string, string[]>();

  constructor(world: World, azure: SimulatedAzure, foreign: Set<string>) {
    this.#world = world;
    this.#azure = azure;
    this.#foreign = foreign;
    this.#claim(azure.addPublicIp("shared"));
    if (!world.layout.neighbours) return;

    // A twin from the same template: the same cluster name, Service names, subnet and pod range.
    azure.addGroup(TWIN.group);
    const machine = this.#addCluster("kubernetes", TWIN);
    const route = {
      addressPrefix: "10.255.255.0/24",
      nextHopType: "VirtualAppliance",
      nextHopIpAddress: machine.ip,
    };
    const name = `${machine.name}____102552550024`;
    this.edit("routeTables/routes", name, ({ properties }) =>
      properties.routes.push({ name, properties: route }),
    );
    // A namesake in our own group, with a load balancer of another name.
    this.#addCluster("namesake", {});

    this.#claim(azure.addPublicIp("mine", { tags: { service: "default/web-1" } }));
    this.#claim(azure.addPublicIp("also-mine", { tags: { "k8s-azure-service": "default/web-2" } }));
    const rule = "k8s-azure-lb-by-hand";
    this.edit(GROUP, rule, ({ properties }) =>
      properties.securityRules.push(securityRule(rule, 501, "10.1.0.200")),
    );
  }

  /** The twin's controller serves one more Service. It shares our rule for the same port and sources. */
  addService(loadBalancer = "kubernetes", place = TWIN) {
    const azure = this.#azure;
    const base = baseOf(this.#world.random("twin").uuid());
    const tags = {
      "k8s-azure-service": `default/web-${this.addresses.length}`,
      "k8s-azure-cluster-name": "kubernetes",
    };
    const ip = this.#claim(
      azure.addPublicIp(azure.id(`publicIPAddresses/kubernetes-${base}`, place), { tags }),
    );
    azure.edit(azure.id(`loadBalancers/${loadBalancer}`, place), ({ properties }) =>
      properties.frontendIPConfigurations.push({
        name: base,
        properties: { publicIPAddress: { id: ip.id } },
      }),
    );
    const name = `k8s-azure-lb_allow_IPv4_${createHash("md5").update("Tcp_Internet_80").digest("hex")}`;
    const address = ip.properties.ipAddress;
    azure.edit(GROUP, ({ properties }) => {
      const shared = properties.securityRules.find((rule) => rule.name === name)?.properties;
      if (!shared)
        return properties.securityRules.push(securityRule(name, freePriority(properties), address));
      shared.destinationAddressPrefixes = [
        shared.destinationAddressPrefix ?? [],
        shared.destinationAddressPrefixes,
        address,
      ].flat();
      delete shared.destinationAddressPrefix;
    });
    this.addresses.push(address);
  }

  /** `change` leaves `mark` somewhere in the resource, where it has to stay. */
  edit(path: string, mark: string, change: (resource) => unknown) {
    const id = lower(this.#azure.edit(path, change).id);
    this.#marks.set(id, [...(this.#marks.get(id) ?? []), mark]);
  }

  /** Call it when Azure has accepted a write of the product's. */
  check(call, label: string) {
    const id = lower(rootOf(call.id));
    const violate = (text: string) => this.#world.violate("foreign-changed", `${label} ${text}`);
    if (this.#foreign.has(id)) violate("is not to this cluster's resource");
    if (call.method === "DELETE" && id === lower(call.id)) this.#marks.delete(id);
    const present = this.#azure.store.get(id);
    const text = this.#marks.has(id) && JSON.stringify(present ?? "");
    const lost = present && this.#marks.get(id)?.find((mark) => !text.includes(`"${mark}"`));
    if (lost) violate(`dropped ${lost}, which someone else had put there`);
    if (call.type !== "networkSecurityGroups" || this.addresses.length === 0) return;
    const admits = firewallOf(present);
    for (const to of this.addresses) {
      if (!admits({ from: "192.0.2.1", to, port: 80 })) violate(`closed ${to}, which is another cluster's`);
      if (admits({ from: "192.0.2.1", to, port: 443 })) violate(`opened ${to}, which is another cluster's`);
    }
  }

  #claim(resource) {
    this.#foreign.add(lower(resource.id));
    return resource;
  }

  #addCluster(loadBalancer: string, place) {
    const azure = this.#azure;
    const body = { sku: { name: "Standard" }, properties: { backendAddressPools: [{ name: "kubernetes" }] } };
    const { id } = this.#claim(azure.put(azure.id(`loadBalancers/${loadBalancer}`, place), body));
    const machine = this.#claim(azure.addVm(`${loadBalancer}-node`, place));
    this.#claim(
      azure.edit(machine.nicId, ({ properties }) => {
        properties.ipConfigurations[0].properties.loadBalancerBackendAddressPools = [
          { id: `${id}/backendAddressPools/kubernetes` },
        ];
      }),
    );
    this.addService(loadBalancer, place);
    return machine;
  }
}
