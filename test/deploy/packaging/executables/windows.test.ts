// The Windows executable under Wine. On Debian: apt-get install wine wine64 binutils
import { once } from "node:events";
import { copyFileSync, linkSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { requestFor } from "../../../e2e/agent/acr-rig.ts";
import { agentRig } from "../../../e2e/agent/rig.ts";
import {
  freePort,
  outputOf,
  runProcess,
  startCluster,
  startProcess,
  tempDir,
  tempFile,
} from "../../../support/harness/index.ts";
import { AGENT, built, machine } from "./built.ts";

const ACCOUNT = "var/run/secrets/kubernetes.io/serviceaccount";
const onDriveZ = (path) => `Z:${path.replaceAll("/", "\\")}`;

let cluster, wine, image;

/** Wine can give a program files for its streams, but not pipes. */
function start(name, args, { env = {}, input = "" } = {}) {
  const cwd = tempDir();
  for (const [file, content] of Object.entries({ in: input, out: "", err: "" })) tempFile(file, content, cwd);
  const shell = ["-c", 'exec wine "$@" <in >out 2>err', "sh", join(image, name), ...args];
  const child = startProcess("sh", shell, { cwd, env: { ...wine, ...env } });
  onTestFinished(() => child.stop());
  const read = (file) => readFileSync(join(cwd, file), "utf8");
  const waitFor = (what, probe) =>
    child.waitFor(what, probe).catch((error) => Promise.reject(new Error(`${error.message}${read("err")}`)));
  return { ...child, waitFor, stdout: () => read("out"), stderr: () => read("err") };
}

beforeAll(async () => {
  wine = { WINEPREFIX: tempDir("wine"), WINEDEBUG: "-all", WINEDLLOVERRIDES: "mscoree,mshtml=" };
  await outputOf("sh", ["-c", "wine winecfg -v win10 >/dev/null 2>&1"], { env: wine });
  // Wine 8 lacks this library, but has the same function under an older name.
  const exported = tempFile(
    "prng.def",
    "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n",
  );
  const library = join(wine.WINEPREFIX, "drive_c/windows/system32/bcryptprimitives.dll");
  await outputOf("ld", ["-m", "i386pep", "--shared", "--entry=0", "-o", library, exported]);

  image = tempDir("image");
  copyFileSync(built("windows-amd64", `${AGENT}.exe`), join(image, "cloud-node-manager.exe"));
  for (const name of ["Health-Probe-Proxy.EXE", "acr-credential-provider.exe"]) {
    linkSync(join(image, "cloud-node-manager.exe"), join(image, name));
  }
  cluster = await startCluster();
});
afterAll(() => Promise.all([cluster?.stop(), runProcess("wineserver", ["--kill"], { env: wine })]));

/** A pod's own folder, with its service account in it. */
function sandboxFor({ user }) {
  const sandbox = tempDir("sandbox");
  mkdirSync(join(sandbox, ACCOUNT), { recursive: true });
  tempFile("token", user.token, join(sandbox, ACCOUNT));
  tempFile("ca.crt", cluster.tls.cert, join(sandbox, ACCOUNT));
  return `${onDriveZ(sandbox)}\\`;
}

async function expectInitialised(rig, agent) {
  await rig.register();
  const node = await agent.waitFor("provider ID", () =>
    rig.node().then((found) => found.spec.providerID && found),
  );
  expect(node.status.addresses).toContainEqual({ type: "InternalIP", address: "10.0.0.4" });
}

test("dump describes the machine", async () => {
  const dump = start("cloud-node-manager.exe", ["dump"], { env: await machine() });
  expect((await dump.exited).code, dump.stderr()).toBe(0);
  expect(dump.stdout()).toMatch(/InternalIP +10\.0\.0\.4/);
});

test("as our chart starts it, the agent finds the pod's token, watches, and serves its probes", async (context) => {
  const rig = await agentRig(cluster, context, "ours");
  const env = {
    IMDS_ENDPOINT: rig.imds.url,
    CONTAINER_SANDBOX_MOUNT_POINT: sandboxFor(rig),
    KUBERNETES_SERVICE_HOST: "127.0.0.1",
    KUBERNETES_SERVICE_PORT: new URL(cluster.url).port,
  };
  const agent = start("cloud-node-manager.exe", ["--node-name=OURS", ...rig.securePort], { env });
  await agent.waitFor("watch", () => agent.stderr().includes("to be registered"));
  await expectInitialised(rig, agent);
  await expect.poll(() => rig.ask("/readyz")).toBe("200 ok");
  expect(agent.stderr()).not.toContain("WARN");
});

test("as Go's chart starts it, the agent reads the kubeconfig that PowerShell wrote", async (context) => {
  const rig = await agentRig(cluster, context, "theirs");
  const account = `${sandboxFor(rig)}/${ACCOUNT}`;
  const kubeconfig = `current-context: default
contexts:
- { name: default, context: { cluster: default, user: default } }
clusters:
- name: default
  cluster:
    server: ${cluster.url}
    certificate-authority: ${account}/ca.crt
users:
- name: default
  user:
    tokenFile: ${account}/token
`;
  const file = onDriveZ(tempFile("kubeconfig.conf", kubeconfig.replaceAll("\n", "\r\n")));
  const flags = ["--node-name=theirs", "--use-instance-metadata=true", `--kubeconfig=${file}`];
  await expectInitialised(
    rig,
    start("cloud-node-manager.exe", flags, { env: { IMDS_ENDPOINT: rig.imds.url } }),
  );
});

test("it says that it is no Windows service", async () => {
  const agent = start("cloud-node-manager.exe", [
    "--node-name=a",
    "--windows-service",
    `--master=${cluster.url}`,
  ]);
  expect([(await agent.exited).code, agent.stderr()]).toEqual([
    1,
    expect.stringContaining("service wrapper"),
  ]);
});

test("the probe proxy answers to its file's name in any case", async () => {
  const kubeProxy = createServer((_, response) => response.end("healthy"));
  await once(kubeProxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void kubeProxy.close());
  const port = await freePort();
  const flags = [
    `--health-check-port=${port}`,
    `--target-port=${kubeProxy.address().port}`,
    "--bind-address=127.0.0.1",
  ];
  const proxy = start("Health-Probe-Proxy.EXE", flags);
  await proxy.waitFor("listener", () => proxy.stderr().includes("Passing probes"));
  const socket = connect(port, "127.0.0.1");
  socket.write(
    "PROXY TCP4 10.0.0.1 10.0.0.4 5000 10356\r\nGET / HTTP/1.1\r\nhost: lb\r\nconnection: close\r\n\r\n",
  );
  expect(await text(socket)).toMatch(/^HTTP\/1.1 200[^]*healthy/);
});

test("the credential provider reads an azure.json in UTF-16", async () => {
  const config = join(tempDir(), "azure.json");
  writeFileSync(
    config,
    `\uFEFF${JSON.stringify({ aadClientId: "app", aadClientSecret: "secret" })}`,
    "utf16le",
  );
  const input = JSON.stringify(requestFor("team.azurecr.io/app"));
  const provider = start("acr-credential-provider.exe", [onDriveZ(config)], { input });
  expect((await provider.exited).code, provider.stderr()).toBe(0);
  expect(JSON.parse(provider.stdout()).auth["team.azurecr.io"]).toEqual({
    username: "app",
    password: "secret",
  });
});
