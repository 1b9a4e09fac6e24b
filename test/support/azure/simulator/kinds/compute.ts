import { demand, Refusal } from "../errors.ts";
import { lower, parentOf, same } from "../ids.ts";
import { addressClaims, assignAddresses, linksTo } from "./common.ts";
import { checkMembership, configurationLinks } from "./network-interface.ts";

export const isFlexible = (scaleSet) => scaleSet.properties.orchestrationMode === "Flexible";
export const modelOf = (scaleSet) => scaleSet.properties.virtualMachineProfile?.networkProfile;

export function instanceView(machine) {
  const codes = [
    `ProvisioningState/${lower(machine.properties.provisioningState)}`,
    `PowerState/${machine.hidden?.power ?? "running"}`,
  ];
  const statuses = codes.map((code) => ({ code, level: "Info" }));
  return { computerName: machine.properties.osProfile?.computerName, platformFaultDomain: 0, statuses };
}

function showInstanceView(shown, store, query) {
  if (!same(query.$expand, "instanceView") && query.statusOnly !== "true") return;
  shown.properties.instanceView = instanceView(store.get(shown.id) ?? shown);
}

/** The NICs that a network profile describes, with the addresses that `owner` was given. */
function interfacesIn(profile, owner) {
  return (profile?.networkInterfaceConfigurations ?? []).map(({ name, properties }) => {
    const id = `${owner.id}/networkInterfaces/${name}`;
    const ipConfigurations = (properties.ipConfigurations ?? []).map((configuration) => {
      const own = `${id}/ipConfigurations/${configuration.name}`;
      const privateIPAddress = owner.hidden?.addresses?.[lower(own)];
      const primary = configuration.properties.primary ?? properties.ipConfigurations.length === 1;
      return {
        ...configuration,
        id: own,
        properties: { ...configuration.properties, primary, privateIPAddress },
      };
    });
    const virtualMachine = { id: owner.id };
    return {
      id,
      name,
      properties: { ...properties, provisioningState: "Succeeded", virtualMachine, ipConfigurations },
    };
  });
}

/** A uniform instance's NICs exist only under it, and are read-only. */
export const interfacesOf = (instance) =>
  interfacesIn(instance.properties.networkProfileConfiguration, instance);

const configurationsOf = (nics) => nics.flatMap(({ properties }) => properties.ipConfigurations);
const modelConfigurations = (set) => (set ? configurationsOf(interfacesIn(modelOf(set), set)) : []);
const instanceConfigurations = (instance) => (instance ? configurationsOf(interfacesOf(instance)) : []);

export const virtualMachines = {
  type: "virtualMachines",
  compute: true,
  readOnly: () => ["instanceView"],
  references: ({ id, properties: p }) =>
    linksTo(id, p.networkProfile?.networkInterfaces, p.availabilitySet, p.virtualMachineScaleSet),
  view: showInstanceView,
};

export const availabilitySets = {
  type: "availabilitySets",
  compute: true,
  readOnly: () => ["virtualMachines"],
  view(shown, store) {
    shown.properties.virtualMachines = store.users(shown.id).map(({ owner }) => ({ id: owner }));
  },
};

export const scaleSets = {
  type: "virtualMachineScaleSets",
  compute: true,
  references: (set) => modelConfigurations(set).flatMap(configurationLinks),

  prepare(next, previous, store) {
    if (previous?.properties.provisioningState === "Deleting") {
      throw new Refusal(409, "OperationNotAllowed", `${next.id} is being deleted.`);
    }
    delete next.sku?.capacity;
    const complete = !isFlexible(next) || !modelOf(next) || modelOf(next).networkApiVersion;
    demand(complete, "InvalidParameter", "A flexible scale set's network profile needs networkApiVersion.");
    const profiled = !previous || !modelOf(next) || modelOf(previous);
    demand(profiled, "PropertyChangeNotAllowed", `${next.id} has no virtual machine profile.`);
    checkMembership(modelConfigurations(next), modelConfigurations(previous), store);
  },

  removed(id, store) {
    for (const instance of store.list(`${id}/virtualMachines`)) store.set(instance.id, undefined);
  },

  view(shown, store) {
    const members = isFlexible(shown) ? store.users(shown.id) : store.list(`${shown.id}/virtualMachines`);
    shown.sku &&= { ...shown.sku, capacity: members.length };
  },
};

export const instances = {
  type: "virtualMachineScaleSets/virtualMachines",
  compute: true,
  readOnly: () => ["instanceView", "latestModelApplied"],
  references: (instance) => instanceConfigurations(instance).flatMap(configurationLinks),
  claims: (instance) => instanceConfigurations(instance).flatMap(addressClaims),

  prepare(next, previous, store) {
    const configurations = instanceConfigurations(next);
    const before = instanceConfigurations(previous);
    demand(configurations.length > 0, "InvalidParameter", `${next.id} needs an IP configuration.`);
    checkMembership(configurations, before, store);
    assignAddresses(store, next.id, configurations, before);
    const addresses = configurations.map(({ id, properties }) => [lower(id), properties.privateIPAddress]);
    next.hidden = { ...next.hidden, addresses: Object.fromEntries(addresses) };
  },

  view(shown, store, query) {
    showInstanceView(shown, store, query);
    const set = store.get(parentOf(shown.id));
    const [own, model] = [shown.properties.networkProfileConfiguration, set && modelOf(set)];
    shown.properties.latestModelApplied = JSON.stringify(own) === JSON.stringify(model);
  },
};
