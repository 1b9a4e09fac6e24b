// verify, against sound and broken controllers on both clouds.
import { describe, expect, onTestFinished, test } from "vitest";
import { CONTROLLER, startWorld } from "../../support/azure/world.ts";
import { sleep, startCommand } from "../../support/harness/index.ts";
import { FAST } from "../../support/outscale/client.ts";
import { useWorlds } from "../../support/outscale/world.ts";
import { distortedKubeconfig } from "./distortion.ts";

const newOutscaleWorld = useWorlds();

const clouds = {
  async Azure() {
    const { cluster } = await newOutscaleWorld();
    const world = await startWorld({ cluster });
    onTestFinished(() => world.stop());
    await world.addScaleSet("pool", 1);
    await world.addNodes([world.azure.addVm("master")], {
      labels: { "node-role.kubernetes.io/control-plane": "" },
    });
    const env = { ...world.azure.env, KUBECONFIG: cluster.kubeconfig };
    return {
      ...world,
      start: (args) => startCommand(CONTROLLER, [...args, `--cloud-config=${world.configFile()}`], { env }),
      /** Ours writes no tag that Go's does not, so there is nothing to take off. */
      keepToGoTags(seen) {
        world.azure.afterWrite(() => {
          for (const { tags = {} } of world.azure.list()) Object.keys(tags).forEach((key) => seen.add(key));
        });
        return ["k8s-azure-cluster-name", "k8s-azure-service"];
      },
      balancers: () =>
        world.azure.list().filter(({ id }) => /\/(loadBalancers|publicIPAddresses)\//i.test(id)),
    };
  },
  async OUTSCALE() {
    const world = await newOutscaleWorld();
    await world.addNode("worker");
    const env = { ...world.cloud.env, KUBECONFIG: world.cluster.kubeconfig };
    return {
      ...world,
      start: (args) => startCommand("osc-cloud-controller-manager", [...args, ...FAST], { env }),
      keepToGoTags(seen) {
        const { account } = world;
        world.cloud.afterWrite = () => {
          for (const item of [...account.balancers, ...account.groups]) {
            item.Tags = item.Tags.filter(({ Key }) => !/^OscK8sService(UID|Namespace)$/.test(Key));
            item.Description &&= item.Description.replace(/ \([\da-f-]{36}\)$/, "");
          }
          for (const { Key } of account.balancers.flatMap(({ Tags }) => Tags)) seen.add(Key.split("/")[0]);
        };
        return ["OscK8sClusterID", "OscK8sService"];
      },
      balancers: () => world.account.balancers,
    };
  },
};

const VERIFY = ["verify", "--yes", "--output=json"];

async function reportOf(child) {
  const { code } = await child.exited;
  expect(child.stdout(), child.log()).not.toBe("");
  return { code, ...JSON.parse(child.stdout()) };
}

const outline = ({ steps }) =>
  steps.map(({ service, step, ok }) => `${service} ${step}${ok ? "" : " failed"}`);

async function expectNothingLeft(world, { namespace, left, kept }) {
  expect([...left, ...kept]).toEqual([]);
  expect(await world.cluster.list(`/api/v1/namespaces/${namespace}/services`)).toEqual([]);
  // No namespace controller runs here to finish the deletion.
  expect((await world.cluster.get(`/api/v1/namespaces/${namespace}`)).status.phase).toBe("Terminating");
  expect(world.balancers()).toEqual([]);
}

/** Every step but the broken one has to fit into the timeout, so the controller is warmed up first. */
async function verifyBroken(world, sees) {
  world.startController({ kubeconfig: await distortedKubeconfig(world.cluster, sees) });
  await world.services.create("warm-up");
  await world.services.waitFor("an address", () => world.services.addresses("warm-up").length > 0);
  return reportOf(world.start([...VERIFY, "--timeout=10s"]));
}

const hideDeletions = (line) => (line.includes('"deletionTimestamp"') ? "" : line);

/** Takes a deleted Service's finalizer off, after `tidy`. */
function takeOverDeletions(world, tidy = () => undefined) {
  world.services.onChange((next) => {
    if (!next?.metadata.deletionTimestamp) return;
    tidy();
    const path = world.services.path(`${next.metadata.namespace}/${next.metadata.name}`);
    world.cluster.patch(path, { metadata: { finalizers: null } }).catch(() => undefined);
  });
}

describe.each(Object.entries(clouds))("on %s", (_, newWorld) => {
  test("a sound controller passes every step without our conditions, tags or Leases, and nothing is left", async () => {
    const world = await newWorld();
    const [conditions, tags] = [new Set(), new Set()];
    const goTags = world.keepToGoTags(tags);
    world.services.onChange((next) => next?.status.conditions?.forEach(({ type }) => conditions.add(type)));
    world.startController({ kubeconfig: await distortedKubeconfig(world.cluster) });
    const report = await reportOf(world.start([...VERIFY, "--public", "--timeout=40s"]));
    expect(report.steps.flatMap(({ problems }) => problems)).toEqual([]);
    expect(report).toMatchObject({ code: 0, passed: true });
    expect(outline(report)).toEqual(
      ["internal", "public"].flatMap((name) =>
        ["create", "edit", "narrow", "delete"].map((step) => `${name} ${step}`),
      ),
    );
    expect(conditions).toContain("ForeignReady");
    expect(conditions).not.toContain("LoadBalancerReady");
    expect([...tags].toSorted()).toEqual(goTags);
    const leases = await world.cluster.list("/apis/coordination.k8s.io/v1/leases");
    expect(leases.filter(({ metadata }) => metadata.name.startsWith("cloud-controller"))).toEqual([]);
    await expectNothingLeft(world, report);
  });

  test("a controller that does not narrow is caught, and only verify's own Service is removed", async () => {
    const world = await newWorld();
    const report = await verifyBroken(world, (line) =>
      line.replaceAll('["198.51.100.0/24"]', '["198.51.100.0/24","203.0.113.0/24"]'),
    );
    expect(outline(report)).toEqual(["internal create", "internal edit", "internal narrow failed"]);
    expect(report).toMatchObject({ code: 3, passed: false, left: [] });
    expect(report.steps.at(-1).problems.join()).toContain("203.0.113.0/24");
    expect(await world.cluster.list(`/api/v1/namespaces/${report.namespace}/services`)).toEqual([]);
    expect(world.services.addresses("warm-up")).toHaveLength(1);
    expect(world.balancers()).not.toEqual([]);
  });

  test("a controller that lets a Service go and leaks its load balancer is caught", async () => {
    const world = await newWorld();
    takeOverDeletions(world);
    const report = await verifyBroken(world, hideDeletions);
    expect(outline(report).at(-1)).toBe("internal delete failed");
    expect(report.code).toBe(3);
    expect(report.left.join()).toContain("Still to delete: load balancer");
    const cleanup = world.start(/-manager (cleanup .*)/.exec(report.remedy.join("\n"))[1].split(" "));
    expect((await cleanup.exited).code, cleanup.log()).toBe(0);
    expect(cleanup.stdout()).toContain("delete load balancer");
  });

  test("a retained address is named, and fails nothing", async () => {
    const world = await newWorld();
    const flags = ["--retain-addresses=1h"];
    world.startController({ flags });
    const child = world.start(["verify", "--yes", "--public", "--timeout=40s", ...flags]);
    expect((await child.exited).code, child.log()).toBe(0);
    expect(child.stdout()).toMatch(/^✓ public +delete +\d+\.\d s$/m);
    expect(child.stdout()).toMatch(/^= .* until .*\n\nPassed 8 steps. Nothing else is left.$/m);
  });

  test("an interruption leaves nothing", async () => {
    const world = await newWorld();
    world.startController();
    const child = world.start(VERIFY);
    await child.waitForLog("internal create");
    expect(world.balancers()).toHaveLength(1);
    child.signal("SIGINT");
    const report = await reportOf(child);
    expect(report).toMatchObject({ code: 1, passed: false, error: "interrupted" });
    await expectNothingLeft(world, report);
  });
});

/** Interrupts verify while the controller is paused, so that nothing can go yet. */
async function interruptWithPausedController(args) {
  const world = await clouds.Azure();
  const controller = world.startController();
  // The first step has to fit into the timeout.
  await world.waitFor("a controller at work", () => world.azure.reads().length > 0);
  const child = world.start(args);
  await child.waitForLog("internal create");
  controller.signal("SIGSTOP");
  child.signal("SIGINT");
  await child.waitForLog(/Press Ctrl-C again[^]*Waiting: .*Still to delete: load balancer/);
  return { world, controller, child };
}

test("after an interruption, it waits for a slow removal beyond every limit", async () => {
  const { world, controller, child } = await interruptWithPausedController([...VERIFY, "--timeout=10s"]);
  // Ten seconds is also what any other command gets after a signal.
  await sleep(10_500);
  expect(child.running(), child.log()).toBe(true);
  controller.signal("SIGCONT");
  const report = await reportOf(child);
  expect(report).toMatchObject({ code: 1, error: "interrupted" });
  await expectNothingLeft(world, report);
});

test("a second interruption leaves, with what is left and commands that remove it", async () => {
  const { world, controller, child } = await interruptWithPausedController(["verify", "--yes"]);
  child.signal("SIGINT");
  expect((await child.exited).code).toBe(1);
  expect(child.stdout()).toMatch(/^! Service cloud-verify-\w+\/internal: It still waits for its finalizer/m);
  expect(child.stdout()).toMatch(/^! .*Still to delete: load balancer kubernetes-internal/m);
  const printed = (program) => new RegExp(`^  ${program} (.*)`, "m").exec(child.stdout())[1].split(" ");
  // No namespace controller runs here, so kubectl would wait for ever.
  await world.cluster.kubectl([...printed("kubectl"), "--wait=false"]);
  controller.signal("SIGCONT");
  await world.waitFor("the removal", () => world.balancers().length === 0);
  const cleanup = world.start(printed(CONTROLLER));
  expect((await cleanup.exited).code, cleanup.log()).toBe(0);
});

test("on OUTSCALE, a security group that is only marked for collection, as by Go, fails nothing", async () => {
  const world = await clouds.OUTSCALE();
  const { account } = world;
  takeOverDeletions(world, () => {
    const at = account.balancers.findIndex(({ LoadBalancerType }) => LoadBalancerType === "internal");
    if (at < 0) return;
    void world.stopAll();
    const [{ SecurityGroups }] = account.balancers.splice(at, 1);
    account.group(SecurityGroups[0]).Tags.push({ Key: "OscK8sToDelete", Value: "" });
  });
  const report = await verifyBroken(world, hideDeletions);
  expect(report).toMatchObject({ code: 0, left: [] });
  expect(report.kept.join()).toMatch(/delete: security group .*marked for collection/);
});

test("without --yes, or in a dry run, nothing is made", async () => {
  const world = await clouds.Azure();
  const before = await world.cluster.list("/api/v1/namespaces");
  for (const [flags, remedy] of [
    [[], "add --yes"],
    [["--yes", "--dry-run"], "leave out --dry-run"],
  ]) {
    const child = world.start(["verify", ...flags]);
    expect((await child.exited).code).toBe(1);
    expect(child.stderr()).toContain(remedy);
  }
  expect(await world.cluster.list("/api/v1/namespaces")).toEqual(before);
  expect(world.azure.calls).toEqual([]);
});
