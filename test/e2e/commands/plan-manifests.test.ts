// plan -f: manifests laid over a live cluster.
import { expect, test } from "vitest";
import { tempFile } from "../../support/harness/index.ts";
import { useShell } from "./shell.ts";

let world, azure, services;
const { run, json } = useShell((started) => ({ azure, services } = world = started));

const INTERNAL = { "service.beta.kubernetes.io/azure-load-balancer-internal": "true" };
const OFFICE = ["203.0.113.0/24"];

function manifest(name, { annotations, ports = [80], ...spec } = {}) {
  const service = {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, annotations },
    spec: { type: "LoadBalancer", ports: ports.map((port) => ({ name: `p${port}`, port })), ...spec },
  };
  return tempFile("service.json", JSON.stringify(service));
}

test("marks what each edit would cost, fails only on what is asked, and writes nothing", async () => {
  world.startController();
  await world.addScaleSet("pool", 2);
  await services.serve("web", { ports: [80], loadBalancerSourceRanges: OFFICE });
  await services.serve("other");
  await world.settle();
  await world.stopControllers();
  azure.clearCalls();
  const before = services.get("web").metadata.resourceVersion;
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
  expect(services.get("web").metadata.resourceVersion).toBe(before);
});

test("refuses a misspelt gate, and a file without objects", async () => {
  expect(await run(["plan", "--fail-on=exposur"])).toMatchObject({
    stderr: expect.stringContaining("Did you mean exposure?"),
  });
  const empty = await run(["plan", "-f", tempFile("empty.yaml", "")]);
  expect(empty.stderr).toContain("It holds no Kubernetes object");
  expect([0, 3]).not.toContain(empty.code);
});
