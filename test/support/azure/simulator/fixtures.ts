// What an installer makes before Kubernetes starts: a network and machines.
import type { estate, Place } from "./estate.ts";
import { lastSegment } from "./ids.ts";
import { interfacesOf, isFlexible, modelOf } from "./kinds/compute.ts";
import type { Store } from "./store.ts";

export type Machine = {
  /** The Node's name. */
  name: string;
  id: string;
  providerId: string;
  nicId: string;
  ip: string;
  ipv6?: string;
};

const SIZE = "Standard_D2s_v5";
const SUBNET = "virtualNetworks/vnet/subnets/nodes";

export function fixtures(store: Store, azure: ReturnType<typeof estate>) {
  const ipConfigurations = ({ subnet = SUBNET, ipv6 = false }) =>
    (ipv6 ? ["IPv4", "IPv6"] : ["IPv4"]).map((privateIPAddressVersion, at) => ({
      name: `ipconfig${at + 1}`,
      properties: {
        // Compute leaves it out of a machine's only configuration.
        ...(ipv6 && { primary: at === 0 }),
        privateIPAddressVersion,
        subnet: { id: azure.id(subnet) },
      },
    }));

  function describe({ id, properties }, nic): Machine {
    const [ip, ipv6] = nic.properties.ipConfigurations.map(({ properties }) => properties.privateIPAddress);
    const providerId = `azure://${id.replace(/(?<=\/resourceGroups\/)[^/]+/, (group) => group.toLowerCase())}`;
    return { name: properties.osProfile.computerName.toLowerCase(), id, providerId, nicId: nic.id, ip, ipv6 };
  }

  function putVm(name: string, place: Place, configurations, properties): Machine {
    const nic = azure.put(azure.id(`networkInterfaces/${name}-nic`, place), {
      properties: { primary: true, ipConfigurations: configurations },
    });
    const vm = azure.put(azure.id(`virtualMachines/${name}`, place), {
      properties: {
        vmId: store.uuid(),
        hardwareProfile: { vmSize: SIZE },
        osProfile: { computerName: name },
        networkProfile: { networkInterfaces: [{ id: nic.id, properties: { primary: true } }] },
        ...properties,
      },
    });
    return describe(vm, nic);
  }

  /** A new machine, made from the scale set's present model. */
  function addInstance(scaleSet: string, place: Place = {}): Machine {
    const set = store.get(azure.id(`virtualMachineScaleSets/${scaleSet}`, place));
    const number = store.next(`instances of ${set.id}`);
    const computerName = set.name + number.toString(36).padStart(6, "0");
    const [nic] = modelOf(set).networkInterfaceConfigurations;
    if (isFlexible(set)) {
      const properties = { osProfile: { computerName }, virtualMachineScaleSet: { id: set.id } };
      return putVm(`${set.name}_${number}f1e`, place, nic.properties.ipConfigurations, properties);
    }
    const id = `${set.id}/virtualMachines/${number}`;
    azure.put(id, {
      name: `${set.name}_${number}`,
      instanceId: String(number),
      sku: { name: SIZE, tier: "Standard" },
      properties: {
        vmId: store.uuid(),
        hardwareProfile: { vmSize: SIZE },
        osProfile: { computerName },
        networkProfile: { networkInterfaces: [{ id: `${id}/networkInterfaces/${nic.name}` }] },
        networkProfileConfiguration: modelOf(set),
      },
    });
    return describe(store.get(id), interfacesOf(store.get(id))[0]);
  }

  return {
    /** "vnet" with the dual-stack subnets "nodes" and "other", the group "nsg" and the table "routes". */
    addNetwork(place: Place = {}) {
      const attached = {
        networkSecurityGroup: { id: azure.put(azure.id("networkSecurityGroups/nsg", place)).id },
        routeTable: { id: azure.put(azure.id("routeTables/routes", place)).id },
      };
      return azure.put(azure.id("virtualNetworks/vnet", place), {
        properties: {
          addressSpace: { addressPrefixes: ["10.0.0.0/14", "fd00:10::/48"] },
          subnets: [
            { name: "nodes", properties: { addressPrefixes: ["10.0.0.0/16", "fd00:10::/64"], ...attached } },
            { name: "other", properties: { addressPrefixes: ["10.1.0.0/24", "fd00:10:0:1::/64"] } },
          ],
        },
      });
    },

    /** Options: `flexible`, `ipv6`, `tags`, `extendedLocation`, `subnet`, `group`, `subscription`. */
    addScaleSet(name: string, count: number, options = {}): Machine[] {
      const nic = { name: "nic", properties: { primary: true, ipConfigurations: ipConfigurations(options) } };
      azure.put(azure.id(`virtualMachineScaleSets/${name}`, options), {
        sku: { name: SIZE, tier: "Standard" },
        tags: options.tags,
        extendedLocation: options.extendedLocation,
        properties: {
          orchestrationMode: options.flexible ? "Flexible" : "Uniform",
          upgradePolicy: { mode: "Manual" },
          virtualMachineProfile: {
            osProfile: { computerNamePrefix: name },
            networkProfile: {
              networkApiVersion: options.flexible ? "2020-11-01" : undefined,
              networkInterfaceConfigurations: [nic],
            },
          },
        },
      });
      return Array.from({ length: count }, () => addInstance(name, options));
    },

    addInstance,

    /** Options: `availabilitySet` (made if missing), `ipv6`, `subnet`, `group`, `subscription`. */
    addVm(name: string, options = {}): Machine {
      const setId =
        options.availabilitySet && azure.id(`availabilitySets/${options.availabilitySet}`, options);
      if (setId && !store.get(setId)) azure.put(setId);
      return putVm(name, options, ipConfigurations(options), setId && { availabilitySet: { id: setId } });
    },

    removeMachine({ id, nicId }: Machine) {
      azure.remove(id);
      if (store.get(nicId)) azure.remove(nicId);
    },

    /** `power` is "running", "stopping", "stopped", "deallocating" or "deallocated". */
    setPower({ id }: Machine, power: string) {
      store.set(id, { ...store.get(id), hidden: { ...store.get(id).hidden, power } });
    },

    /** Gives each instance of a uniform scale set the network settings of its model. */
    upgradeToModel(scaleSet: string, place: Place = {}) {
      const set = store.get(azure.id(`virtualMachineScaleSets/${scaleSet}`, place));
      for (const { id } of store.list(`${set.id}/virtualMachines`)) {
        azure.put(id, { properties: { networkProfileConfiguration: modelOf(set) } });
      }
    },

    /** "loadBalancer/pool" for each pool in a scale set's model. */
    modelPools(scaleSet: string, place: Place = {}): string[] {
      return modelOf(store.get(azure.id(`virtualMachineScaleSets/${scaleSet}`, place)))
        .networkInterfaceConfigurations.flatMap(({ properties }) => properties.ipConfigurations)
        .flatMap(({ properties }) => properties.loadBalancerBackendAddressPools ?? [])
        .map(({ id }) => `${id.split("/")[8]}/${lastSegment(id)}`);
    },

    /** A static Standard address, such as a user makes by hand. `body` is laid over it. */
    addPublicIp(path: string, { properties = {}, ...body } = {}) {
      return azure.put(path.startsWith("/") ? path : `publicIPAddresses/${path}`, {
        sku: { name: "Standard" },
        properties: { publicIPAllocationMethod: "Static", ...properties },
        ...body,
      });
    },
  };
}
