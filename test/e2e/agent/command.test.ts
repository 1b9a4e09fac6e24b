// The parts of the built command that need no cluster.
import { once } from "node:events";
import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { setupFrom } from "../../../agent/options.ts";
import { startImds } from "../../support/azure/imds.ts";
import {
  commandPath,
  freePort,
  runCommand,
  runProcess,
  sleep,
  startProcess,
  tempDir,
  tempFile,
} from "../../support/harness/index.ts";
import { AGENT } from "./rig.ts";

async function imdsWith(compute = {}) {
  const imds = await startImds({ compute });
  onTestFinished(imds.stop);
  return imds;
}

const dump = (imds, ...flags) =>
  runCommand(AGENT, ["dump", "--node-name=Worker", `--metadata-endpoint=${imds.url}`, ...flags]);

describe("dump", () => {
  const sensitive = {
    userData: "dXNlci1zZWNyZXQ=",
    tags: "password:tag-secret",
    tagsList: [{ name: "password", value: "tag-secret" }],
    storageProfile: { osDisk: { encryptionSettings: { diskEncryptionKey: { secretUrl: "disk-secret" } } } },
  };
  const secrets = ["dXNlci1zZWNyZXQ=", "tag-secret", "disk-secret", "vm-admin", "AAAA-vm-key"];

  test.each(["text", "json"])("hides sensitive fields in %s unless asked", async (format) => {
    const shown = async (...flags) => {
      const { stdout } = await dump(await imdsWith(sensitive), `--output=${format}`, ...flags);
      expect(stdout).toContain("topology.kubernetes.io/zone");
      return secrets.filter((secret) => stdout.includes(secret));
    };
    expect(await shown()).toEqual([]);
    expect(await shown("--show-sensitive")).toEqual(secrets);
  });

  test("gives the Node as JSON, with the agent's flags applied", async () => {
    const imds = await imdsWith({ tagsList: [{ name: "Platform_Interconnect_Group", value: "rack 7" }] });
    const { code, stdout } = await dump(
      imds,
      "--output",
      "json",
      "--wait-routes",
      "--enable-deprecated-beta-topology-labels",
    );
    expect(code).toBe(0);
    expect(JSON.parse(stdout)).toMatchObject({
      node: {
        name: "worker",
        providerID: `azure://${imds.documents.instance.compute.resourceId}`,
        labels: { "failure-domain.beta.kubernetes.io/zone": "eastus-1" },
        addresses: [{ address: "worker" }, { type: "InternalIP", address: "10.0.0.4" }],
        conditions: [{ type: "NetworkUnavailable" }],
      },
      problems: [expect.stringContaining("interconnect-group")],
      metadata: { instance: { compute: { vmSize: "Standard_D2s_v5" } } },
    });
  });

  test("shows an incomplete answer, keeps its control characters from the terminal, and fails", async () => {
    const { code, stdout, stderr } = await dump(await imdsWith({ location: "", offer: "\u001b[2Jx\ny" }));
    expect(code).toBe(1);
    expect(stdout).toContain("\\u001b[2Jx\\ny");
    expect(stderr).toContain("would stay tainted: the VM has no location");
  });

  test.each([
    ["refuses", undefined, /ECONNREFUSED.*not a VM on Azure/],
    ["hangs", "hang", /timed out.*not a VM on Azure/],
    ["is another cloud's", 404, /answered 404.*not a VM on Azure/],
    ["is a web page", { body: "<html>" }, /with HTML.*not a VM on Azure/],
    ["is busy", 429, /answered 429.*Try again/],
  ])("says in one line when the service %s", async (_, fault, cause) => {
    const imds = await imdsWith();
    if (fault) imds.fail(fault);
    else await imds.stop();
    const { code, stdout, stderr } = await dump(imds);
    expect([code, stdout]).toEqual([1, ""]);
    expect(stderr.trim().split("\n")).toEqual([expect.stringMatching(cause)]);
  });
});

describe("the command line", () => {
  test.each([
    [["--wait-route"], 2, "Did you mean --wait-routes?"],
    [["dunp"], 2, '"dunp"'],
    [["--node-name=a,metadata.name=b"], 1, "is not a Node's name"],
    [["--node-name=$(NODE_NAME)"], 1, "was not expanded"],
    [["--node-name=a"], 1, "Pass --kubeconfig"],
    [["dump", "--node-name=a", "--metadata-endpoint=ftp://127.0.0.1"], 1, "must be a URL"],
    [["dump", "--node-name=a", "--use-instance-metadata=false"], 1, "needs --cloud-config"],
    [["health-probe-proxy", "--health-check-port=10256"], 1, "must differ"],
  ])("refuses %j", async (args, status, message) => {
    const { code, stderr } = await runCommand(AGENT, args);
    expect(stderr).toContain(message);
    expect(stderr).not.toMatch(/\n +at /);
    expect(code).toBe(status);
  });

  test("flags outrank the environment, which outranks the defaults", () => {
    const setup = (flags, env) =>
      setupFrom({ "node-name": "", "metadata-endpoint": "", v: 0, ...flags }, AbortSignal.abort(), env);
    const env = { NODE_NAME: "From-Env", IMDS_ENDPOINT: "http://127.0.0.1:1" };
    expect(setup({ "node-name": "a" }, {}).metadataEndpoint).toBe("http://169.254.169.254");
    expect(setup({}, env)).toMatchObject({ nodeName: "from-env", metadataEndpoint: env.IMDS_ENDPOINT });
    const flags = { "node-name": "A", "metadata-endpoint": "http://127.0.0.1:2" };
    expect(setup(flags, env)).toMatchObject({ nodeName: "a", metadataEndpoint: "http://127.0.0.1:2" });
  });
});

describe.skipIf(process.env.COMMANDS)("the bundle", () => {
  test.each(["commonjs", "module"])("works when its folder is copied into a %s package", async (type) => {
    const dir = tempDir();
    tempFile("package.json", { type }, dir);
    cpSync(dirname(commandPath(AGENT)), join(dir, "tools"), { recursive: true, verbatimSymlinks: true });
    const copy = join(dir, "tools", AGENT);
    const env = { IMDS_ENDPOINT: (await imdsWith()).url, NODE_NAME: "worker" };
    expect((await runProcess(copy, ["dump"], { env })).stdout).toContain("10.0.0.4");
    expect((await runProcess(copy, ["--help"])).stdout).toMatch(/health-probe-proxy[^]*--wait-routes/);
  });

  test("comes with the licences of what is in it", () => {
    const notices = readFileSync(join(dirname(commandPath(AGENT)), "THIRD-PARTY-NOTICES.txt"), "utf8");
    expect(notices).toMatch(/^undici \S+ \(MIT\)\n\nMIT License\n\nCopyright/m);
    expect(notices).not.toContain("vitest");
  });

  test("says in one line that Node is too old", async () => {
    const pretend = tempFile(
      "old.cjs",
      'Object.defineProperty(process.versions, "node", { value: "20.1.0" })',
    );
    const { code, log } = await runProcess(process.execPath, ["--require", pretend, commandPath(AGENT)]);
    expect([code, log]).toEqual([1, `${AGENT} needs Node 22.19 or later, and this is Node 20.1.0.\n`]);
  });
});

test("health-probe-proxy, started under that name, passes on probes with and without a PROXY header", async () => {
  const [port, targetPort] = [await freePort(), await freePort()];
  const link = join(tempDir(), "health-probe-proxy");
  symlinkSync(commandPath(AGENT), link);
  const flags = [`--health-check-port=${port}`, `--target-port=${targetPort}`, "--bind-address=127.0.0.1"];
  const proxy = startProcess(link, flags);
  onTestFinished(() => proxy.stop());
  await proxy.waitForLog("Passing probes");

  async function probe(...pieces) {
    const socket = connect({ port, host: "127.0.0.1", noDelay: true });
    const reply = text(socket).catch(() => "");
    for (const piece of pieces) await sleep(socket.write(piece) && 10);
    return reply;
  }
  const get = (path) => `GET ${path} HTTP/1.1\r\nhost: lb\r\nconnection: close\r\n\r\n`;
  expect(await probe(get("/healthz"))).toMatch(/^HTTP\/1.1 502/);
  await proxy.waitForLog(`port ${targetPort} does not answer`);

  const kubeProxy = createServer(({ url }, response) =>
    response.writeHead(url === "/healthz" ? 200 : 503).end(),
  );
  await once(kubeProxy.listen(targetPort, "127.0.0.1"), "listening");
  onTestFinished(() => void kubeProxy.close());
  const v1 = "PROXY TCP4 10.0.0.1 10.0.0.4 5000 10356\r\n";
  // With addresses, and the link ID that Private Link adds.
  const v2 = Buffer.from("0d0a0d0a000d0a515549540a211100140a0000010a00000413882874ee00050101020304", "hex");
  for (const header of [
    [],
    [v1],
    [v1.slice(0, 3), v1.slice(3)],
    [v2],
    [v2.subarray(0, 15), v2.subarray(15)],
  ]) {
    expect(await probe(...header, get("/healthz"))).toMatch(/^HTTP\/1.1 200/);
  }
  expect(await probe(v1 + get("/draining"))).toMatch(/^HTTP\/1.1 503/);
  expect(await probe(`PROXY ${"x".repeat(200)}`)).toBe("");

  expect((await runProcess(link, flags)).stderr).toContain(`Cannot listen on port ${port}: it is in use`);
  expect(await proxy.stop("SIGTERM")).toEqual({ code: 0, signal: null });
});
