// The built controller from the outside: how it starts, what it serves, and how it takes a new config.
import { execFileSync } from "node:child_process";
import { readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { Agent } from "node:https";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { CLIENT_ID, faults } from "../../support/azure/simulator/index.ts";
import { CONTROLLER, startWorld } from "../../support/azure/world.ts";
import {
  freePort,
  GO_CONTROLLER_RULES,
  makeCertificate,
  rule,
  runCommand,
  sleep,
  startCluster,
  tempDir,
  tempFile,
} from "../../support/harness/index.ts";
import { proxiable, startHttpProxy, stopGoBetweens } from "../kube/go-between.ts";
import { probe } from "./secure-port.ts";

const ROUTES = ["--controllers=route", "--configure-cloud-routes", "--cluster-cidr=10.244.0.0/16"];
const CORDON = { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" };
const SECRETS = "/api/v1/namespaces/kube-system/secrets";
const LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";

let cluster, world, nodes;

beforeAll(async () => void (cluster = await startCluster({ audit: true })));
beforeEach(async () => {
  world = await startWorld({ cluster, flags: ROUTES });
  nodes = 0;
});
afterEach(() => world.stop());
afterAll(() => cluster.stop());

const routesIn = (table) => world.azure.get(`routeTables/${table}`)?.properties.routes ?? [];
const addNode = (labels = {}) =>
  world.addScaleSet(`pool${++nodes}`, 1, { node: { labels, podCIDRs: [`10.244.${nodes}.0/24`] } });
const routed = (table = "routes") =>
  world.waitFor(`routes in ${table}`, () => routesIn(table).length === nodes);

async function refusal(options) {
  const controller = world.startController(options);
  expect((await controller.exited).code).toBe(1);
  expect(controller.log()).not.toMatch(/^\s+at /m);
  expect(await cluster.find(LEASE)).toBeUndefined();
  return controller.log();
}

async function startServing(options = {}) {
  const port = await freePort();
  const flags = [`--secure-port=${port}`, "--bind-address=127.0.0.1", ...(options.flags ?? [])];
  const controller = world.startController({ ...options, flags });
  await controller.waitFor("readiness", async () => (await probe(port, "/readyz")).status === 200);
  return { ...controller, port, get: (...args) => probe(port, ...args) };
}

const valueIn = (text, series) =>
  Number(
    text
      .split("\n")
      .find((line) => line.startsWith(`${series} `))
      ?.split(" ")[1],
  );

async function startWithMetrics(flags) {
  const { get, ...controller } = await startServing({
    flags: ["--authorization-always-allow-paths=/*", ...flags],
  });
  return { ...controller, metric: async (series) => valueIn((await get("/metrics")).text, series) };
}

describe("metrics", () => {
  test("a Service that the cloud keeps refusing shows as an ever longer wait, until it is served", async () => {
    const { metric } = await startWithMetrics(["--controllers=service"]);
    await addNode();
    const refusal = world.azure.inject({ method: "PUT", type: "publicIPAddresses" }, faults.serverError());
    await world.services.create("web");
    await expect.poll(() => metric("cloudprovider_service_oldest_wait_seconds")).toBeGreaterThan(1);
    refusal.clear();
    await expect.poll(() => metric("cloudprovider_service_oldest_wait_seconds")).toBe(0);
  });

  test("credentials that stop working show on an idle cluster", async () => {
    const { metric } = await startWithMetrics(["--controllers=service", "--configure-cloud-routes=false"]);
    await expect
      .poll(() => metric("cloudprovider_last_successful_read_timestamp_seconds"))
      .toBeGreaterThan(0);
    expect(await metric("cloudprovider_sign_in_failures_total")).toBe(0);
    world.azure.inject({ method: "GET" }, faults.refused(401, "InvalidAuthenticationToken"));
    await expect.poll(() => metric("cloudprovider_sign_in_failures_total")).toBeGreaterThan(0);
  });

  test("a dry run counts what it would write, and reads nothing for edits that cannot matter", async () => {
    const [{ name }] = await addNode();
    await world.services.create("web");
    const { metric } = await startWithMetrics([
      "--dry-run",
      "--controllers=service",
      "--cloud-resync-period=1h",
    ]);
    const creations = () => metric('cloudprovider_dry_run_pending_writes{action="create"}');
    await expect.poll(creations).toBe(2);
    world.azure.clearCalls();
    for (let at = 0; at < 10; at++) {
      const metadata = { labels: { noise: `${at}` }, annotations: { noise: `${at}` } };
      const condition = {
        type: "Noise",
        status: "True",
        reason: `R${at}`,
        message: "",
        lastTransitionTime: "2030-01-01T00:00:00Z",
      };
      await cluster.patch(`/api/v1/nodes/${name}`, { metadata, spec: { taints: at % 2 ? [CORDON] : [] } });
      await cluster.patch(`${world.services.path("web")}/status`, {
        metadata,
        status: { conditions: [condition] },
      });
    }
    // Longer than its rest between two rounds.
    await sleep(4000);
    expect(world.azure.calls).toEqual([]);
    await world.services.create("api");
    await expect.poll(creations).toBe(3);
  });
});

describe("start", () => {
  test("--help, --version and a bad flag", async () => {
    const run = (...args) => runCommand(CONTROLLER, args);
    expect(await run("--help")).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/doctor[^]*--cluster-name/),
    });
    expect((await run("--version")).stdout).toMatch(/^azure-cloud-controller-manager v\d+\.\d+\.\d+\n$/);
    expect(await run("--clsuter-name=a")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("Did you mean"),
    });
  });

  test("--cloud-provider hands over to that cloud's command", async () => {
    expect((await runCommand(CONTROLLER, ["--cloud-provider", "osc", "--version"])).stdout).toMatch(
      /^osc-cloud-/,
    );
    expect((await runCommand(CONTROLLER, ["--cloud-provider=aws"])).stderr).toContain("must be azure or osc");
  });

  test("routes without a table are refused, with every other problem, before any call to Azure", async () => {
    const log = await refusal({
      config: { routeTableName: undefined, location: undefined, routeTabelName: "routes" },
      flags: ["--leader-elect", "--cluster-cidr=10.0.0.0/33", "--node-filter-requirements=a in b"],
    });
    for (const text of [
      "4 problems",
      "routeTableName is missing",
      "location is missing",
      "10.0.0.0/33",
      "not a label selector",
      "Did you mean routeTableName?",
    ]) {
      expect(log).toContain(text);
    }
    expect(world.azure.calls).toEqual([]);
  });

  test("a wrong secret is refused with Entra's reason", async () => {
    const log = await refusal({
      config: { aadClientSecret: "hunter2" },
      flags: ["--leader-elect", "--v=9", "--log-format=json"],
    });
    expect(JSON.parse(log).level).toBe("error");
    expect(log).toContain(`client secret of application ${CLIENT_ID}`);
    expect(log).toContain("AADSTS7000215");
    expect(log).not.toContain("hunter2");
  });

  test("it outlasts a sign-in outage, trusts the system's CAs, filters Nodes and logs JSON", async () => {
    const outage = world.azure.inject({ kind: "login" }, faults.serverError(503));
    await addNode({ pool: "b" });
    await addNode({ pool: "a" });
    const controller = world.startController({
      env: { NODE_EXTRA_CA_CERTS: undefined },
      flags: ["--log-format=json", "--node-filter-requirements=pool in (a)"],
    });
    await controller.waitForLog("could not be tried yet");
    outage.clear();
    await world.waitFor("a route", () => routesIn("routes").length > 0);
    expect(routesIn("routes").map(({ properties }) => properties.addressPrefix)).toEqual(["10.244.2.0/24"]);
    expect((await controller.stop("SIGTERM")).code).toBe(0);
    const lines = controller.stderr().trim().split("\n");
    expect(lines.map((line) => JSON.parse(line).msg)).toEqual(expect.arrayContaining(["Started", "Stopped"]));
  });

  test("the parts that load on demand work: YAML, a proxy and PKCS#12", async () => {
    const proxy = await startHttpProxy();
    onTestFinished(stopGoBetweens);
    const endpoints = proxiable(readFileSync(world.azure.env.AZURE_ENVIRONMENT_FILEPATH, "utf8"));
    const { certFile, keyFile } = makeCertificate({ rsa: true });
    const archive = execFileSync("openssl", [
      "pkcs12",
      "-export",
      "-in",
      certFile,
      "-inkey",
      keyFile,
      "-passout",
      "pass:",
    ]);
    const config = {
      ...world.azure.config,
      aadClientSecret: "",
      aadClientCertPath: tempFile("app.pfx", archive),
    };
    const log = await refusal({
      flags: [`--cloud-config=${tempFile("azure.yaml", stringify(config))}`],
      env: { HTTPS_PROXY: proxy.url, AZURE_ENVIRONMENT_FILEPATH: tempFile("environment.json", endpoints) },
    });
    // The simulator knows no certificate, so its refusal shows that a signed request came through.
    expect(log).toMatch(/client certificate of application .*AADSTS/);
    expect(new Set(proxy.targets)).toEqual(new Set([new URL(proxiable(world.azure.url)).host]));
  });

  test("--dry-run takes no Lease and writes nothing anywhere", async () => {
    await addNode();
    await world.services.create("web");
    const { kubeconfig } = await cluster.user("dry");
    const controller = world.startController({
      kubeconfig,
      flags: ["--dry-run", "--leader-elect", "--controllers=*"],
    });
    await controller.waitForLog("10.244.1.0/24");
    await world.settle();
    await controller.stop("SIGTERM");
    expect(cluster.audit("dry").filter(({ write, resource }) => write || resource === "leases")).toEqual([]);
    expect(world.azure.writes()).toEqual([]);
  });
});

describe("--use-service-account-credentials", () => {
  const flags = ["--use-service-account-credentials", "--controllers=service,route"];
  const writers = (since) =>
    new Set(
      cluster
        .audit()
        .slice(since)
        .filter(({ write, status }) => write && status < 300)
        .map(({ user, resource }) => `${user} ${resource}`),
    );

  async function serveAs(name, rules) {
    const { kubeconfig } = await cluster.user(name, rules);
    const since = cluster.audit().length;
    const controller = world.startController({
      kubeconfig,
      flags,
      config: { routeUpdateWaitingInSeconds: 1 },
    });
    await addNode();
    await world.services.serve("web");
    await controller.waitForLog("Set NetworkUnavailable to False");
    return { ...controller, wrote: [...writers(since)] };
  }

  test("each loop writes as its own account, where the controller's may only read", async () => {
    const rules = [
      rule("nodes services", "list watch"),
      rule("serviceaccounts serviceaccounts/token", "create"),
    ];
    await cluster.user("azure-cloud-provider", [rule("leases", "get create update", "coordination.k8s.io")]);
    const { wrote } = await serveAs("reader", rules);
    expect(wrote).toEqual(
      expect.arrayContaining([
        "service-controller services/status",
        "route-controller nodes/status",
        "azure-cloud-provider leases",
      ]),
    );
  });

  test("with no right to make tokens, the controller's own account does the work", async () => {
    const { wrote, log } = await serveAs("go", GO_CONTROLLER_RULES);
    expect(wrote).toContain("go nodes/status");
    expect(log().match(/Cannot act as route-controller/g)).toHaveLength(1);
  });
});

describe("secure port", () => {
  test("health is open, and /metrics is for those whom the API server allows", async () => {
    const [reader, other] = await Promise.all([
      cluster.user("reader", [{ nonResourceURLs: ["/metrics"], verbs: ["get"] }]),
      cluster.user("other", [rule("nodes", "get")]),
    ]);
    world.azure.inject({ method: "PUT" }, faults.throttled(1), { times: 1 });
    const { get } = await startServing();
    await addNode().then(() => routed());
    const statuses = [
      get("/healthz"),
      get("/metrics"),
      get("/metrics", "wrong"),
      get("/metrics", other.token),
      get("/configz"),
    ];
    expect((await Promise.all(statuses)).map(({ status }) => status)).toEqual([200, 403, 401, 403, 404]);
    const resuming = { agent: new Agent({ keepAlive: false }) };
    await get("/metrics", reader.token, resuming);
    const { text } = await get("/metrics", reader.token, resuming);
    expect(text).toMatch(/^arm_request_throttle_counter_total\{.*resource="routetables",method="PUT"\} 1$/m);
    expect(text).toMatch(/^arm_request_errors_counter_total\{.*status_code="429"/m);
    expect(text).toMatch(/^rest_client_requests_total\{code="200",method="GET",host="127[^"]+"\} \d/m);
    expect(text).toMatch(/^cloudprovider_azure_remaining_requests\{.*budget="subscription-reads"\} \d/m);
    expect(
      Date.now() / 1000 - valueIn(text, "cloudprovider_last_successful_read_timestamp_seconds"),
    ).toBeLessThan(60);
    expect(text).toContain('leader_election_master_status{name="cloud-controller-manager"} 1');
  });

  test("without the right to review tokens, /metrics stays shut and the log has the remedy", async () => {
    const { kubeconfig, token } = await cluster.user("go", GO_CONTROLLER_RULES);
    const { get, waitForLog } = await startServing({ kubeconfig });
    expect((await get("/metrics", token)).status).toBe(500);
    await waitForLog("system:auth-delegator");
  });

  test("the cluster's client certificates are known, and those of a CA that is merely trusted are not", async () => {
    const issuer = makeCertificate();
    const [admin, outsider] = [cluster.tls, issuer].map((issuer) =>
      makeCertificate({ subject: "/O=system:masters/CN=admin", issuer }),
    );
    const env = { NODE_EXTRA_CA_CERTS: issuer.certFile };
    const go = await startServing({
      env,
      kubeconfig: (await cluster.user("go", GO_CONTROLLER_RULES)).kubeconfig,
    });
    await go.waitFor("the admin's metrics", async () => (await go.get("/metrics", "", admin)).status === 200);
    const wary = await startServing({ env, flags: ["--authentication-skip-lookup"] });
    const unaware = await startServing({
      env,
      kubeconfig: (await cluster.user("nodes", [rule("nodes", "*")])).kubeconfig,
    });
    const replies = [
      wary.get("/metrics", "", admin),
      ...[go, unaware].map(({ get }) => get("/metrics", "", outsider)),
    ];
    expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([403, 403, 403]);
  });

  test("it serves the given certificate, follows its rotation and knows clients by theirs", async () => {
    const [first, second] = [makeCertificate(), makeCertificate()];
    const admin = makeCertificate({ subject: "/O=system:masters/CN=admin", issuer: cluster.tls });
    const forged = makeCertificate({ subject: "/O=system:masters/CN=admin" });
    const { get, port, waitFor } = await startServing({
      flags: [
        `--tls-cert-file=${first.certFile}`,
        `--tls-private-key-file=${first.keyFile}`,
        `--client-ca-file=${cluster.tls.certFile}`,
        "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
      ],
    });
    const trusting = ({ cert }) => ({ ca: cert, rejectUnauthorized: true });
    expect((await get("/metrics", "", { ...admin, ...trusting(first) })).status).toBe(200);
    expect((await get("/metrics", "", forged)).status).toBe(403);
    writeFileSync(first.certFile, second.cert);
    writeFileSync(first.keyFile, second.key);
    expect(await refusal({ flags: [`--secure-port=${port}`, "--bind-address=127.0.0.1"] })).toContain(
      "the port is in use",
    );
    await waitFor("the new certificate", () => get("/healthz", "", trusting(second)));
  });

  test("it is alive but not ready while it may not list Nodes", async () => {
    const { kubeconfig } = await cluster.user("blind", [rule("services", "list")]);
    const port = await freePort();
    const controller = world.startController({
      kubeconfig,
      flags: [`--secure-port=${port}`, "--bind-address=127.0.0.1"],
    });
    await controller.waitForLog("Cannot watch /api/v1/nodes");
    expect([(await probe(port, "/healthz")).status, (await probe(port, "/readyz")).status]).toEqual([
      200, 503,
    ]);
  });
});

describe("reloading", () => {
  const text = (changes) => JSON.stringify({ ...world.azure.config, ...changes });

  test("a file is followed across replacement, a bad one is set aside, and the Lease is kept", async () => {
    const path = join(tempDir(), "azure.json");
    /** As the kubelet does it. */
    function replace(content) {
      symlinkSync(tempFile("azure.json", content), join(dirname(path), "next"));
      renameSync(join(dirname(path), "next"), path);
    }
    replace(text({ disableCloudProvider: true }));
    await addNode();
    const flags = [
      `--cloud-config=${path}`,
      "--enable-dynamic-reloading",
      "--leader-elect",
      "--authorization-always-allow-paths=/*",
    ];
    const { waitForLog, get, log } = await startServing({ flags });
    await waitForLog("Became the leader");
    const { holderIdentity } = (await cluster.get(LEASE)).spec;
    expect(world.azure.calls).toEqual([]);

    replace(text({}));
    await routed();
    for (const [change, reason] of [
      [() => replace('{"aadClientSecret": "hunter2" '), "line 1, column 31"],
      [() => replace(text({ aadClientSecret: "hunter2", routeTableName: "wrong" })), "AADSTS7000215"],
      [() => rmSync(path), "no such file"],
    ]) {
      change();
      await waitForLog(new RegExp(`Keeping the last good cloud config: .*${reason}`));
    }
    await addNode().then(() => routed());
    expect((await get("/metrics")).text).toContain("cloudprovider_config_last_reload_successful 0");

    replace(text({ routeTableName: "second" }));
    await routed("second");
    expect((await get("/metrics")).text).toContain("cloudprovider_config_last_reload_successful 1");
    expect((await cluster.get(LEASE)).spec).toMatchObject({ holderIdentity, leaseTransitions: 0 });
    expect(log()).not.toContain("hunter2");
  });

  test("a Secret needs only its name, and the right to read that one", async () => {
    const { kubeconfig } = await cluster.user("narrow", [
      ...GO_CONTROLLER_RULES.filter(({ resources }) => resources[0] !== "secrets"),
      { ...rule("secrets", "get list watch"), resourceNames: ["azure"] },
    ]);
    const options = { kubeconfig, flags: ["--cloud-config=", "--cloud-config-secret-name=azure"] };
    expect(await refusal(options)).toContain('"kube-system/azure" does not exist');
    await cluster.post(SECRETS, { metadata: { name: "azure" }, stringData: { "azure.json": "" } });
    expect(await refusal(options)).toContain(
      'no key "cloud-config". Set --cloud-config-key to one it has: "azure.json"',
    );

    const store = (changes) => {
      const value = Buffer.from(`\uFEFF${text(changes)}`, "utf16le").toString("base64");
      return cluster.patch(`${SECRETS}/azure`, { data: { "cloud-config": value } });
    };
    await store({});
    const controller = world.startController(options);
    await addNode().then(() => routed());
    await store({ routeTableName: "second" });
    await routed("second");
    await cluster.delete(`${SECRETS}/azure`);
    await controller.waitForLog(/Keeping the last good cloud config: .*does not exist/);
    await addNode().then(() => routed("second"));
    expect(routesIn("routes")).toHaveLength(1);
  });
});
