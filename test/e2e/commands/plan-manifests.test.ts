// plan -f: manifests laid over a live cluster.
import { expect, test } from "vitest";
import { describeChange } from "../../../controller/azure/model/changes.ts";
import { seededRandom } from "../../simulation/harness/random.ts";
import { tempFile } from "../../support/harness/index.ts";
import { manifest as fieldsOf } from "../../support/harness/services.ts";
import { useShell } from "./shell.ts";

let world, azure, services;
const { run, json } = useShell((started) => ({ azure, services } = world = started));

const INTERNAL = { "service.beta.kubernetes.io/azure-load-balancer-internal": "true" };
const OFFICE = ["203.0.113.0/24"];
const LONG = { timeout: 400_000 };

function manifest(name, { annotations, ports = [80], ...spec } = {}) {
  const service = {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, annotations },
    spec: { type: "LoadBalancer", ports: ports.map((port) => ({ name: `p${port}`, port })), ...spec },
  };
  return tempFile("service.json", JSON.stringify(service));
}

test("marks what each edit would cost, fails only on what is asked, and writes nothing", LONG, async () => {
  world.startController();
  await world.addScaleSet("pool", 2);
  await services.serve("web", { ports: [80], loadBalancerSourceRanges: OFFICE });
  await services.serve("other");
  await world.settle();
  await world.stopControllers();
  azure.clearCalls();
  const version = async () => (await world.cluster.get(services.path("web"))).metadata.resourceVersion;
  const before = await version();
  const narrow = { loadBalancerSourceRanges: OFFICE };
  const planned = async (fields, failOn) => {
    const { code, changes } = await json(["plan", "-f", manifest("web", fields), `--fail-on=${failOn}`]);
    return {
      code,
      services: [...new Set(changes.flatMap(({ services }) => services))],
      risks: [...new Set(changes.flatMap(({ risks }) => risks))].sort(),
    };
  };
  const ALL = "address-loss,exposure,interruption,held";
  const web = ["default/web"];

  expect(await planned(narrow, ALL)).toEqual({ code: 0, services: [], risks: [] });
  expect(await planned({ loadBalancerSourceRanges: ["203.0.113.0/25"] }, ALL)).toEqual({
    code: 0,
    services: web,
    risks: [],
  });
  expect(await planned({}, "exposure")).toEqual({ code: 3, services: web, risks: ["exposure"] });
  expect(await planned({ ...narrow, ports: [443] }, "address-loss")).toEqual({
    code: 0,
    services: web,
    risks: ["exposure", "interruption"],
  });
  expect(await planned({ ...narrow, annotations: INTERNAL }, "address-loss")).toMatchObject({
    code: 3,
    risks: expect.arrayContaining(["address-loss"]),
  });
  expect(await planned({ type: "ClusterIP" }, "address-loss")).toEqual({
    code: 3,
    services: web,
    risks: ["address-loss", "interruption"],
  });
  const typo = { "service.beta.kubernetes.io/azure-load-balancer-interal": "true" };
  expect(await planned({ ...narrow, annotations: typo }, "held")).toMatchObject({ code: 3 });

  expect(azure.calls.filter(({ method, kind }) => method !== "GET" && kind !== "login")).toEqual([]);
  expect(await version()).toBe(before);
});

test("refuses a misspelt gate, and a file without objects", async () => {
  expect(await run(["plan", "--fail-on=exposur"])).toMatchObject({
    stderr: expect.stringContaining("Did you mean exposure?"),
  });
  const empty = await run(["plan", "-f", tempFile("empty.yaml", "")]);
  expect(empty.stderr).toContain("It holds no Kubernetes object");
  expect([0, 3]).not.toContain(empty.code);
});

/** Without what only the API server or Azure can choose: UIDs, node ports and addresses. */
const general = (text) =>
  text
    .replace(/a[0-9a-f]{31}/g, "UID")
    .replace(/\(new node port\)|\b3\d{4}\b/g, "PORT")
    .replace(/\(new address\)|\b(20|10)(\.\d+){3}\b/g, "ADDRESS");

test.each([1, 2])("predicts what the controller then does (seed %i)", LONG, async (seed) => {
  const random = seededRandom(seed, "plan");
  const KINDS = {
    loadbalancers: "load balancer",
    publicipaddresses: "public IP",
    networksecuritygroups: "security group",
  };
  const kindOf = (id) => KINDS[id.toLowerCase().split("/").at(-2)];
  const snapshot = () =>
    new Map(
      azure
        .list()
        .filter(({ id }) => kindOf(id))
        .map(({ id }) => [id, structuredClone(azure.get(id))]),
    );
  const summary = (changes) =>
    changes
      .map(({ action, id, details }) => [action, id, ...details.map(general).sort()].map(general).join("\n"))
      .sort();
  await world.addScaleSet("pool", 2);
  world.startController();
  await services.serve("first");
  await world.settle();

  for (let step = 0; step < 5; step++) {
    const name = random.pick(["web", "api"]);
    const annotations = {
      "azure-load-balancer-internal": random.pick(["true", "false", "false"]),
      "azure-load-balancer-tcp-idle-timeout": random.pick(["4", "30"]),
      "azure-pip-tags": random.pick(["team=a", "team=b"]),
    };
    const fields = {
      annotations,
      ports: random.pick([[80], [80, 443], [8080]]),
      loadBalancerSourceRanges: random.pick([[], OFFICE]),
    };
    const { metadata, spec } = fieldsOf(fields);
    const service = {
      apiVersion: "v1",
      kind: "Service",
      metadata: { ...metadata, name },
      spec: { ...spec, type: "LoadBalancer" },
    };
    const predicted = await json(["plan", "-f", tempFile("service.json", JSON.stringify(service))]);

    const before = snapshot();
    azure.clearCalls();
    await (services.get(name) ? services.change(name, fields) : services.create(name, fields));
    await world.settle();
    await services.ready(name);
    await world.settle();
    const after = snapshot();
    const done = [...new Set([...before.keys(), ...after.keys()])].flatMap((id) => {
      const [old, next] = [before.get(id), after.get(id)];
      const details = describeChange(kindOf(id), old, next);
      return !azure.writes().some((write) => write.id.toLowerCase() === id.toLowerCase())
        ? []
        : { id, details, action: !old ? "create" : !next ? "delete" : "update" };
    });
    expect(summary(predicted.changes.filter(({ id }) => kindOf(id)))).toEqual(summary(done));
  }
});
