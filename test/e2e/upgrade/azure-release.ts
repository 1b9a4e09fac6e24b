// What a release stored for a cluster on Azure, as a file: one Azure resource or Kubernetes object a line.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startImds } from "../../support/azure/imds.ts";
import type { Machine } from "../../support/azure/simulator/index.ts";
import type { World } from "../../support/azure/world.ts";
import { startCommand } from "../../support/harness/index.ts";
import { baseOf } from "../azure/wanted.ts";

export const LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const COLLECTIONS = [
  ...["/api/v1/nodes", "/api/v1/namespaces/default/services", LEASES],
  "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
];

export type Setup = { config: object; flags: string[]; machines: Machine[] };

const fileOf = (name: string) => join(import.meta.dirname, `${name}.jsonl`);

/** All that the two programs can write to, Events apart. */
export async function objectsIn({ cluster }: World) {
  const lists = COLLECTIONS.map(async (collection) => {
    const objects = await cluster.list(`${collection}?fieldSelector=metadata.name!=kubernetes`);
    return objects.map((object) => ({ collection, object }));
  });
  return (await Promise.all(lists))
    .flat()
    .filter(({ object }) => !object.metadata.name.startsWith("apiserver-"));
}

/** An agent for each machine. Resolves to a function that stops them. */
export async function startAgents({ cluster }: World, machines: Machine[]) {
  const started = machines.map(async (machine) => {
    const imds = await startImds({ machine });
    const args = [`--node-name=${machine.name}`, "--wait-routes=true", `--kubeconfig=${cluster.kubeconfig}`];
    const agent = startCommand("azure-cloud-node-manager", [...args, "--secure-port=0"], {
      env: { IMDS_ENDPOINT: imds.url },
    });
    return { agent, imds };
  });
  const agents = await Promise.all(started);
  return { agents, stop: () => Promise.all(agents.map(({ agent, imds }) => agent.stop().then(imds.stop))) };
}

export async function save(name: string, world: World, setup: Setup) {
  const resources = world.azure.store.all().map((resource) => ({ resource }));
  const objects = await objectsIn(world);
  for (const { object } of objects) delete object.metadata.managedFields;
  writeFileSync(
    fileOf(name),
    [setup, ...resources, ...objects].map((line) => `${JSON.stringify(line)}\n`).join(""),
  );
}

/** The API server gives each Service a new UID, so the names that were made from the old one are made anew. */
export async function restore(name: string, { azure, cluster }: World): Promise<Setup> {
  const [setup, ...lines] = readFileSync(fileOf(name), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  let resources = JSON.stringify(lines.flatMap(({ resource }) => resource ?? []));
  for (const { collection, object } of lines.filter((line) => line.object)) {
    const metadata = { ...object.metadata, uid: undefined, resourceVersion: undefined };
    const created = await cluster.post(collection, { ...object, metadata });
    if (!collection.endsWith("/services")) continue;
    await cluster.put(`${collection}/${metadata.name}/status`, { ...created, status: object.status });
    resources = resources.replaceAll(baseOf(object), baseOf(created));
  }
  for (const resource of JSON.parse(resources)) azure.store.set(resource.id, resource);
  return setup;
}
