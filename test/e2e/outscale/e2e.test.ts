// What a user does, with the built commands.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CLOSED_URL, ROOT, runCommand, tempFile } from "../../support/harness/index.ts";
import { isInitialised, registerNode } from "../../support/harness/nodes.ts";
import { addressesOf, conditionOf } from "../../support/harness/services.ts";
import { addGoBalancer, annotationsOf, listenersOf } from "../../support/outscale/objects.ts";
import { newSimulator } from "../../support/outscale/client.ts";
import { tagsOf } from "../../support/outscale/simulator/index.ts";
import { useWorlds } from "../../support/outscale/world.ts";

const newWorld = useWorlds();
const named = (name, more = {}) => ({ annotations: annotationsOf({ name, ...more }) });
const addressList = (node) => node.status.addresses.map(({ type, address }) => `${type} ${address}`);

describe("Services", () => {
  test("the examples come up, survive a restart with no write, and leave nothing behind", async () => {
    const world = await newWorld();
    const { cluster, cloud, account, services } = world;
    const vm = await world.addNode("worker");
    // As in a pod: the region and the cluster ID come from the VM, and the keys from a mounted file.
    const profile = {
      default: { access_key: cloud.env.OSC_ACCESS_KEY, secret_key: cloud.env.OSC_SECRET_KEY },
    };
    const unset = { OSC_REGION: "", OSC_CLUSTER_ID: "", OSC_ACCESS_KEY: "", OSC_SECRET_KEY: "" };
    const env = {
      ...unset,
      IMDS_ENDPOINT: (await cloud.metadata(vm)).url,
      OSC_CONFIG_FILE: tempFile("config.json", profile),
    };
    const flags = ["--configure-cloud-routes=false", "--cloud-provider=osc", "-v=5"];
    const controller = world.startController({ env, flags });
    await cluster.kubectl(["apply", "--validate=false", "-f", join(ROOT, "deploy/examples/outscale")]);
    const names = ["public", "internal", "access-log", "tls-proxy-protocol"];
    const ready = await Promise.all(names.map((name) => services.ready(name)));
    const [open, internal, logged, tls] = ready.map(({ metadata }) =>
      account.balancer(metadata.uid.replaceAll("-", "")),
    );
    const [http, https] = ready[3].spec.ports.map(({ nodePort }) => nodePort);

    expect(ready[0].status.loadBalancer.ingress).toEqual([
      { hostname: open.DnsName, ip: open.PublicIp, ipMode: "Proxy" },
    ]);
    expect(account.rules(open.SecurityGroups[0])).toEqual([
      "tcp 80 198.51.100.0/24",
      "tcp 80 203.0.113.0/24",
    ]);
    expect([internal.LoadBalancerType, addressesOf(ready[1])]).toEqual(["internal", [internal.DnsName]]);
    expect(account.extras[logged.LoadBalancerName].attributes.AccessLog).toEqual({
      Enabled: "true",
      EmitInterval: "5",
      S3BucketName: "my-access-logs",
      S3BucketPrefix: "web",
    });
    expect(listenersOf(tls)).toEqual([`SSL 443 TCP ${https} web`, `TCP 80 TCP ${http}`]);
    expect(Object.keys(account.extras[tls.LoadBalancerName].backendPolicies).map(Number)).toEqual(
      [http, https].sort(),
    );
    expect((await Promise.all(names.map((name) => services.events(name, "Warning")))).flat()).toEqual([]);
    expect(controller.log()).not.toContain(cloud.env.OSC_SECRET_KEY);

    await world.stopAll();
    world.startController({ env, flags });
    await world.expectQuiet();
    account.group(open.SecurityGroups[0]).InboundRules.pop();
    await services.event("public", /DriftRepaired.*203\.0\.113\.0\/24/);
    await Promise.all(names.map(services.remove));
    expect([account.balancers.length, account.groups.length, account.rules("sg-worker")]).toEqual([0, 3, []]);
  });

  test("a foreign provider ID is named in a Warning and never sent", async () => {
    const world = await newWorld();
    const vms = [await world.addNode("a"), await world.addNode("b")];
    await world.addNode("worker-1", { providerID: "rke2://worker-1" });
    world.startController();
    await world.services.serve("web");
    await world.services.warning("web", /worker-1 has the provider ID "rke2:\/\/worker-1"/);
    expect(world.account.balancers[0].BackendVmIds).toEqual(vms.map(({ VmId }) => VmId));
    expect(JSON.stringify(world.cloud.calls)).not.toContain("worker-1");
    await world.expectQuiet();
  });

  test.each([true, false])(
    "with the controller in another Net, all goes into the nodes' (subnets tagged: %s)",
    async (tagged) => {
      const world = await newWorld();
      const { account, cloud } = world;
      if (!tagged) for (const subnet of account.subnets) subnet.Tags = [];
      account.addSubnet("subnet-admin", { net: "net-x", tags: { "kubernetes.io/role/elb": "1" } });
      const self = account.addVm({ subnet: "subnet-admin", groups: [] });
      await world.addNode("worker");
      world.startController({ env: { OSC_CLUSTER_ID: "", IMDS_ENDPOINT: (await cloud.metadata(self)).url } });
      await world.services.serve("web", named("web"));
      expect([account.balancer("web").NetId, account.group("k8s-elb-web").NetId]).toEqual([
        "net-foo",
        "net-foo",
      ]);
      await world.expectQuiet();
    },
  );

  test("a public IP given by ID is looked up, and outlives the Service", async () => {
    const world = await newWorld();
    const { account, cloud, services } = world;
    await world.addNode("worker");
    world.startController();
    await services.create("web", named("web", { "ip-id": "eipalloc-12345678" }));
    await services.warning("web", /eipalloc-12345678.*does not exist/);
    expect(cloud.writes()).toEqual([]);
    const ip = account.addPublicIp("192.0.2.7", { id: "eipalloc-12345678" });
    await services.ready("web");
    expect(account.balancer("web").PublicIp).toBe("192.0.2.7");
    await world.expectQuiet();
    await services.remove("web");
    expect([account.publicIps, ip.LinkPublicIpId]).toEqual([[ip], undefined]);
  });

  test("a typo holds a Service, and an empty pool says how to fill it", async () => {
    const world = await newWorld();
    const { cluster, services } = world;
    const label = "node.kubernetes.io/exclude-from-external-load-balancers";
    const vm = await world.addNode("only", { labels: { [label]: "" } });
    world.startController();
    await services.create("typo", named("typo", { interal: "true" }));
    await services.warning("typo", /Did you mean .*osc-load-balancer-internal/);
    await services.remove("typo");
    expect(world.cloud.writes()).toEqual([]);

    await services.create("web", named("web"));
    const { message } = conditionOf(await services.reaches("web", "NoBackends"), "LoadBalancerBackends");
    await cluster.kubectl(/\(kubectl (.*?)\)/.exec(message)[1].split(" "));
    await services.ready("web");
    expect(world.account.balancer("web").BackendVmIds).toEqual([vm.VmId]);
  });

  test("--allow-untagged-cloud takes kube-system's UID, and still knows what Go tagged with no ID", async () => {
    const world = await newWorld();
    const { account, cloud, cluster, services } = world;
    const vm = await world.addNode("worker", { tags: {} });
    addGoBalancer(cloud, { tags: { "OscK8sClusterID/": "owned", OscK8sService: "old" } });
    const env = { OSC_CLUSTER_ID: "", IMDS_ENDPOINT: (await cloud.metadata(vm)).url };
    world.startController({ env, flags: ["--allow-untagged-cloud"], kubeconfig: cluster.kubeconfig });
    await Promise.all([services.serve("old", named("lb-foo")), services.serve("new", named("new"))]);
    const { metadata } = await cluster.get("/api/v1/namespaces/kube-system");
    expect(tagsOf(account.balancer("new"))).toHaveProperty([`OscK8sClusterID/${metadata.uid}`]);
  });

  test("routes and missing keys are refused together, before any call", async () => {
    const world = await newWorld();
    const controller = world.startController({
      flags: ["--configure-cloud-routes=true"],
      env: { OSC_SECRET_KEY: "" },
    });
    expect((await controller.exited).code).toBe(1);
    expect(controller.log()).toMatch(/OUTSCALE has no cloud routes/);
    expect(controller.log()).toMatch(/OSC_SECRET_KEY .* is not set/);
    expect(world.cloud.calls).toEqual([]);
  });
});

describe("Nodes", () => {
  const TEMPLATES = "--extra-node-labels=example.com/team={{ .Tags.team }},subnet={{ .SubnetID }},kept=ours";

  async function join(world, prepareMetadata) {
    const { account, cloud, cluster } = world;
    const vm = account.addVm({
      id: "i-1",
      publicIp: "192.0.2.1",
      tags: { "OscK8sRole/worker": "", team: "blue" },
    });
    vm.Nics.unshift({
      ...vm.Nics[0],
      MacAddress: "aa:00:00:00:00:02",
      LinkNic: { DeviceNumber: 1 },
      PrivateIps: [{ PrivateIp: "10.0.9.9" }],
    });
    const metadata = await cloud.metadata(vm);
    prepareMetadata(metadata);
    await registerNode(cluster, "node", { labels: { kept: "theirs" } });
    const agent = world.startAgent("node", metadata.url, [TEMPLATES, "--node-status-update-frequency=200ms"]);
    const node = (what, holds) =>
      agent.waitFor(what, () => cluster.get("/api/v1/nodes/node").then((found) => holds(found) && found));
    return { vm, metadata, agent, node };
  }

  test("the agent outlasts a failing metadata service, initialises its Node, and follows its public IP", async () => {
    const world = await newWorld();
    const { vm, metadata, agent, node } = await join(world, (service) => (service.status = 500));
    await agent.waitForLog("answered 500");
    expect((await world.cluster.get("/api/v1/nodes/node")).spec).toMatchObject({
      taints: expect.arrayContaining([expect.objectContaining({ value: "true" })]),
    });
    metadata.status = undefined;
    const ready = await node("initialisation", isInitialised);
    expect(ready.spec.providerID).toBe("aws:///eu-west-2a/i-1");
    expect(ready.metadata.labels).toMatchObject({
      "topology.kubernetes.io/zone": "eu-west-2a",
      "failure-domain.beta.kubernetes.io/region": "eu-west-2",
      "beta.kubernetes.io/instance-type": "tinav3.c1r1p1",
      "topology.outscale.com/net": "net-foo",
      "topology.outscale.com/cluster": "cluster-7f3a",
      "topology.outscale.com/server": "server-1",
      "role.outscale.com/worker": "",
      "example.com/team": "blue",
      subnet: "subnet-nodes",
      kept: "theirs",
    });
    expect(addressList(ready)).toEqual([
      "InternalIP 10.0.0.10",
      "InternalIP 10.0.9.9",
      "ExternalIP 192.0.2.1",
      `InternalDNS ${vm.PrivateDnsName}`,
      `Hostname ${vm.PrivateDnsName}`,
      `ExternalDNS ${vm.PublicDnsName}`,
    ]);
    vm.PublicIp = vm.PublicDnsName = undefined;
    metadata.absentStatus = 200;
    metadata.overrides["placement/server"] = "moved";
    await node(
      "the refresh",
      (found) =>
        !/External/.test(addressList(found)) &&
        found.metadata.labels["topology.outscale.com/server"] === "moved",
    );
    expect(world.cloud.calls).toEqual([]);
  });

  test("the controller fills in what unverified metadata paths did not give, and the agent keeps it", async () => {
    const world = await newWorld();
    const { metadata, agent, node } = await join(world, (service) => {
      service.hideUnverified();
      service.overrides["public-ipv4"] = { status: 500 };
    });
    const bare = await node("initialisation", isInitialised);
    expect(JSON.stringify([bare.metadata.labels, bare.status.addresses])).not.toMatch(
      /role.outscale|subnet|ExternalIP/,
    );
    world.startController({ flags: [TEMPLATES] });
    await node("the completion", (found) => /ExternalIP/.test(addressList(found)));
    const refreshes = () => metadata.requests.filter((path) => path === "instance-id").length;
    const before = refreshes();
    await agent.waitFor("two refreshes", () => refreshes() > before + 2);
    const whole = await world.cluster.get("/api/v1/nodes/node");
    expect(whole.metadata.labels).toMatchObject({
      "role.outscale.com/worker": "",
      subnet: "subnet-nodes",
      kept: "theirs",
    });
    expect(addressList(whole)).toContain("ExternalIP 192.0.2.1");
  });

  test("lifecycle taints a stopped VM's Node and deletes a terminated one's", async () => {
    const world = await newWorld();
    for (const state of ["stopped", "terminated", "quarantine"])
      (await world.addNode(state, { ready: false })).State = state;
    const controller = world.startController({
      kubeconfig: world.cluster.kubeconfig,
      flags: ["--controllers=*,-cloud-node", "--node-monitor-period=200ms"],
    });
    await controller.waitFor("the lifecycle loop", async () => {
      const nodes = await world.cluster.list("/api/v1/nodes");
      return (
        nodes
          .map(({ metadata, spec }) => `${metadata.name} ${/shutdown/.test(JSON.stringify(spec))}`)
          .join() === "quarantine false,stopped true"
      );
    });
  });

  test("dump needs no cluster, hides users' tags, and says why it fails elsewhere", async () => {
    const cloud = await newSimulator();
    const metadata = await cloud.metadata(
      cloud.account.addVm({ id: "i-1", tags: { token: "hunter2", "OscK8sRole/edge": "" } }),
    );
    const dump = (url, ...args) =>
      runCommand("osc-cloud-node-manager", ["dump", ...args], { env: { IMDS_ENDPOINT: url } });
    metadata.overrides = { tags: "token\nOscK8sRole/\n../../user-data", "tags/OscK8sRole/": "edge" };
    const { stdout } = await dump(metadata.url, "--output=json");
    expect(JSON.parse(stdout).node).toMatchObject({
      providerID: "aws:///eu-west-2a/i-1",
      labels: { "role.outscale.com/edge": "" },
    });
    expect(stdout + metadata.requests.join()).not.toMatch(/hunter2|user-data/);
    expect((await dump(metadata.url, "--show-sensitive")).stdout).toContain("hunter2");

    metadata.overrides = { "instance-id": "<html>Not here</html>" };
    expect(await dump(metadata.url)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("for instance-id"),
    });
    expect(await dump(CLOSED_URL)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("not a VM on OUTSCALE"),
    });
  });
});

describe("commands", () => {
  test("plan, explain and doctor read only, and show what is missing", async () => {
    const world = await newWorld();
    const { account, cloud, services, run } = world;
    await world.addNode("worker", { id: "i-foo" });
    addGoBalancer(cloud, { nodePort: 30080 });
    await services.create("svc-foo", { ...named("lb-foo"), ports: [{ port: 80, nodePort: 30080 }] });
    expect(await run(["plan"])).toMatchObject({ code: 0, stdout: expect.stringMatching(/no changes/i) });
    expect(await run(["explain", "node", "worker"])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("open on 30080"),
    });

    account.group("sg-worker").InboundRules = [];
    await services.create("new", named("new"));
    const { changes } = JSON.parse((await run(["plan", "--output=json"])).stdout);
    expect(changes.map(({ action, name }) => `${action} ${name}`).sort()).toEqual([
      "create k8s-elb-new",
      "create new",
      "update sg-worker",
    ]);
    expect(changes.find(({ name }) => name === "new")).toMatchObject({
      services: ["default/new"],
      risks: ["exposure"],
    });
    expect(await run(["plan", "--fail-on=address-loss"])).toMatchObject({ code: 0 });
    expect(await run(["explain", "service", "svc-foo"])).toMatchObject({
      code: 3,
      stdout: expect.stringContaining("closed on 30080"),
    });

    cloud.denied.add("DeleteSecurityGroup");
    addGoBalancer(cloud, { name: "leaked", group: "sg-leaked", tags: account.clusterTag });
    const { findings } = JSON.parse((await run(["doctor", "--output=json"])).stdout);
    const of = (name) => findings.find(({ check }) => check === name);
    expect(["sign-in", "subnets", "node-security-group"].map((name) => of(name).severity)).toEqual([
      "ok",
      "ok",
      "ok",
    ]);
    expect([of("permissions").message, of("leaks").message]).toEqual([
      "The access policy denies api:DeleteSecurityGroup",
      expect.stringContaining("load balancer leaked"),
    ]);
    expect(await run(["doctor"], { OSC_SECRET_KEY: "wrong" })).toMatchObject({
      code: 3,
      stdout: expect.stringContaining("Correct OSC_ACCESS_KEY"),
    });
    expect(cloud.calls.filter(({ write }) => write)).toEqual([]);
  });

  test("cleanup removes orphans beside a cluster, and the rest once it is gone, and nothing of others'", async () => {
    const world = await newWorld();
    const { account, cloud, services, run } = world;
    await world.addNode("worker");
    account.addGroup("sg-mine", { tags: account.clusterTag });
    const ip = account.addPublicIp("192.0.2.7");
    world.startController();
    await services.serve("web", named("web", { "security-group": "sg-mine", "ip-id": ip.PublicIpId }));
    await services.serve("plain", named("plain"));
    await world.stopAll();
    addGoBalancer(cloud);
    addGoBalancer(cloud, { name: "theirs", group: "sg-theirs", tags: { "OscK8sClusterID/bar": "owned" } });
    account.group("sg-theirs").Tags = account.balancer("theirs").Tags;
    const left = () => [
      account.balancers.map((item) => item.LoadBalancerName),
      account.groups.slice(3).map((item) => item.SecurityGroupName),
    ];

    const stranger = await run(["cleanup", "--orphans", "--yes", "--cluster-name=bar"], {
      OSC_CLUSTER_ID: "bar",
    });
    expect(stranger).toMatchObject({ code: 1, stderr: expect.stringContaining('not VMs of cluster "bar"') });
    expect((await run(["cleanup", "--orphans", "--yes", "--cluster-name=foo"])).code).toBe(0);
    expect(left()).toEqual([
      ["web", "plain", "theirs"],
      ["sg-mine", "k8s-elb-plain", "k8s-elb-theirs"],
    ]);

    const unsure = await run(["cleanup", "--yes", "--cluster-name=foo"], { KUBECONFIG: undefined });
    expect(unsure).toMatchObject({ code: 1, stderr: expect.stringContaining(account.vms[0].VmId) });

    const gone = { KUBECONFIG: "none", OSC_CLUSTER_ID: "" };
    const writes = cloud.writes().length;
    expect(
      (await run(["cleanup", "--yes", "--cluster-name=bar"], { KUBECONFIG: undefined })).stderr,
    ).toContain("OSC_CLUSTER_ID");
    const { kept } = JSON.parse((await run(["cleanup", "--cluster-name=foo", "--output=json"], gone)).stdout);
    expect([kept.map(({ id }) => id), cloud.writes().length]).toEqual([["sg-mine", ip.PublicIpId], writes]);
    account.delays.releaseMs = 500;
    expect((await run(["cleanup", "--yes", "--cluster-name=foo"], gone)).code).toBe(0);
    expect([left(), account.rules("sg-worker")]).toEqual([
      [["theirs"], ["sg-mine", "k8s-elb-theirs"]],
      ["tcp 8080 sg-theirs"],
    ]);
    expect((await run(["cleanup", "--yes", "--cluster-name=foo"], gone)).stdout).toContain(
      "Nothing to remove",
    );
  });
});
