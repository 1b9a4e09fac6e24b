import { handMadeRule } from "../e2e/azure/lookups.ts";
import type { Azure } from "../support/azure/simulator/index.ts";
import { describeWrite } from "../support/azure/world.ts";
import type { Random } from "./drivers/seeds.ts";

/** Each leaves `mark` somewhere in a resource of its type. */
const EDITS = {
  loadBalancers: [
    ({ properties }, mark) =>
      properties.probes.push({ name: mark, properties: { protocol: "Tcp", port: 22 } }),
    ({ properties }, mark) => properties.backendAddressPools.push({ name: mark }),
  ],
  networkSecurityGroups: [
    ({ properties: { securityRules } }, mark) => {
      let priority = 500;
      while (securityRules.some(({ properties }) => properties.priority === priority)) priority++;
      securityRules.push(handMadeRule(mark, priority));
    },
  ],
  publicIPAddresses: [],
  virtualMachineScaleSets: [],
  networkInterfaces: [],
};
const ANY_TYPE = [
  (resource, mark) => (resource.tags = { ...resource.tags, [mark]: "kept" }),
  (resource, mark) => (resource.properties[mark] = { unknown: true }),
];

/** Someone else who works on the cluster's resources, and has some of their own that look like them. */
export function foreignEditor(azure: Azure) {
  const neighbours = [
    azure.addPublicIp(`neighbour-a${"0".repeat(31)}`, {
      tags: { "k8s-azure-service": "default/elsewhere", "k8s-azure-cluster-name": "neighbour" },
    }),
    azure.addPublicIp("by-hand"),
    azure.put("loadBalancers/neighbour", { sku: { name: "Standard" } }),
  ].map(({ id }) => id.toLowerCase());
  const marks = new Map<string, string[]>();
  const losses: string[] = [];
  let count = 0;

  azure.afterWrite((call) => {
    const id = call.id.toLowerCase().split("/").slice(0, 9).join("/");
    if (neighbours.includes(id)) losses.push(`${describeWrite(call)} is someone else's`);
    const present = JSON.stringify(azure.get(id) ?? "");
    const lost = marks.get(id)?.filter((mark) => !present.includes(`"${mark}"`)) ?? [];
    if (lost.length > 0 && present !== '""') losses.push(`${describeWrite(call)} dropped ${lost}`);
  });
  azure.afterOperation(({ id }) => azure.get(id) || marks.delete(id.toLowerCase()));

  return {
    edit(random: Random) {
      const type = random.pick(Object.keys(EDITS));
      const [change, place] = [random.pick([...EDITS[type], ...ANY_TYPE]), random.below(1000)];
      const candidates = azure.list(type).filter(({ id }) => !neighbours.includes(id.toLowerCase()));
      const id = candidates[place % candidates.length]?.id.toLowerCase();
      const mark = `foreign-${count++}`;
      if (!id || azure.get(id).properties.provisioningState !== "Succeeded") return;
      try {
        azure.edit(id, (resource) => change(resource, mark));
        marks.set(id, [...(marks.get(id) ?? []), mark]);
      } catch (error) {
        // Azure refuses this editor too, for instance while one of a load balancer's addresses is updating.
        if (!error.status) throw error;
      }
    },
    losses: () => losses.splice(0),
  };
}
