// The client: signing, paging, pacing, retries, credentials and the connection.
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { endpointsOf, readProfile } from "../../../controller/outscale/api/profile.ts";
import { Reads } from "../../../controller/outscale/api/reads.ts";
import { sign } from "../../../controller/outscale/api/connection.ts";
import { send } from "../../../controller/outscale/api/writes.ts";
import { findCluster } from "../../../controller/outscale/cluster-identity.ts";
import { DEFAULT_METADATA_ENDPOINT } from "../../../shared/outscale/metadata-paths.ts";
import { systemClock } from "../../../shared/time.ts";
import { CLOSED_URL, makeCertificate, tempDir, tempFile } from "../../support/harness/index.ts";
import { proxiable } from "../kube/go-between.ts";
import { addGoBalancer } from "../../support/outscale/objects.ts";
import { newSimulator, newTransport, prepare } from "../../support/outscale/client.ts";
import { Refusal, toTags } from "../../support/outscale/simulator/index.ts";

const { signal } = new AbortController();
const NO_HOME = { HOME: "/nonexistent" };
const KEYS = { ...NO_HOME, OSC_ACCESS_KEY: "AK", OSC_SECRET_KEY: "SK" };

async function client(limits = {}, env = {}) {
  const cloud = await newSimulator();
  const transport = newTransport({ ...cloud.env, ...env }, limits);
  return { cloud, reads: new Reads(transport), transport };
}

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `127.0.0.1:${server.address().port}`;
}

const signIn = async (env, options = {}) => (await prepare(env, options).open(signal)).verify(signal);

test("the signing vector", async () => {
  const { api } = endpointsOf(readProfile(KEYS, "").profile, "eu-west-2");
  const message = {
    url: `${api}/ReadVms`,
    service: "api",
    body: '{"Filters":{"VmIds":["i-foo"]}}',
    datetime: "20260101T000000Z",
  };
  expect((await sign({ accessKey: "AK", secretKey: "SK", region: "eu-west-2" }, message)).authorization).toBe(
    "AWS4-HMAC-SHA256 Credential=AK/20260101/eu-west-2/api/aws4_request, SignedHeaders=host;x-amz-date, " +
      "Signature=352240fa8f38bee9eddfff11b6a9d8a7ecb3fccbc8ffaa06e730f7fcdfb2bd36",
  );
});

test("the default endpoints", () => {
  expect(endpointsOf(readProfile({ ...KEYS, OSC_PROTOCOL: "http" }, "").profile, "us-east-2")).toEqual({
    api: "http://api.us-east-2.outscale.com/api/v1",
    lbu: "http://lbu.us-east-2.outscale.com",
  });
  expect(DEFAULT_METADATA_ENDPOINT).toBe("http://169.254.169.254");
});

describe("calls", () => {
  test("lists follow every page, empty ones too, on both APIs", async () => {
    const { cloud, reads } = await client();
    const ids = Array.from({ length: 1100 }, () => cloud.account.addVm().VmId);
    for (const name of ["a", "b", "c"]) addGoBalancer(cloud, { name, group: `sg-${name}` });
    cloud.account.extras.c.backendPolicies[8080] = ["a&b"];
    cloud.intercept = () => (cloud.calls.length % 2 ? "empty-page" : undefined);
    cloud.pageSize = 300;
    expect((await reads.vmsById(ids, signal)).vms.map(({ id }) => id)).toEqual(ids);
    cloud.pageSize = 2;
    expect(await reads.backendPolicies(signal)).toEqual(
      new Map([
        ["a", new Map()],
        ["b", new Map()],
        ["c", new Map([[8080, ["a&b"]]])],
      ]),
    );
    cloud.intercept = () => "empty-page";
    await expect(reads.groups(signal)).rejects.toThrow("never end");
  });

  const throwing = (status, code) => () => Promise.reject(new Refusal(status, code, "No."));
  const CREATE = {
    call: "CreateSecurityGroup",
    group: "",
    name: "new",
    description: "new",
    netId: "net-foo",
  };
  test.each([
    ["429", throwing(429, "24"), 2, 2],
    ["503 for throttling", throwing(503, "6"), 2, 2],
    ["a busy load balancer", throwing(409, "6031"), 2, 2],
    ["500", throwing(500, "2000"), 2, 1],
    ["a lost reply", () => "lose-reply", 2, 1],
    ["a failed login", throwing(401, "1"), 1, 1],
  ])(
    "after %s, a read and a creation are sent as often as is safe",
    async (_, fault, readTries, createTries) => {
      const { cloud, reads, transport } = await client();
      cloud.intercept = () => (cloud.calls.length === 1 ? fault() : undefined);
      for (const [call, tries] of [
        [() => reads.groups(signal), readTries],
        [() => send(transport, CREATE, signal), createTries],
      ]) {
        cloud.calls.length = 0;
        const succeeded = await call().then(
          () => true,
          () => false,
        );
        expect([cloud.calls.length, succeeded]).toEqual([tries, tries === 2]);
      }
    },
  );

  test.each([0, 2])("a retry count of %i is kept to", async (retries) => {
    const { cloud, reads } = await client({ retries });
    cloud.intercept = throwing(429, "25");
    await expect(reads.attributes("lb", signal)).rejects.toThrow("--oapi-rate-limit");
    expect(cloud.calls).toHaveLength(retries + 1);
  });

  test("both APIs share the rate limit", async () => {
    const { cloud, reads } = await client({ callsPerSecond: 20 });
    const start = Date.now();
    await Promise.all(
      Array.from({ length: 10 }, (_, at) => (at % 2 ? reads.groups(signal) : reads.backendPolicies(signal))),
    );
    cloud.calls.forEach(({ at }, index) => expect(at - start).toBeGreaterThanOrEqual(index * 50 - 5));
  });

  test.each(["{}", "<html>Sign in</html>", "", '{"ResponseContext":{},"LoadBalancers":[{}]}'])(
    "%j is not an empty list",
    async (body) => {
      const url = `http://${await listen(createServer((_, response) => response.setHeader("connection", "close").end(body)))}`;
      const { reads } = await client({}, { OSC_ENDPOINT_API: url, OSC_ENDPOINT_LBU: url });
      await expect(reads.loadBalancers(signal)).rejects.toThrow("is not OUTSCALE's");
      await expect(reads.backendPolicies(signal)).rejects.toThrow("is not OUTSCALE's");
    },
  );
});

describe("credentials", () => {
  const FILE = `{\n  "default": {"access_key": "AK", "secret_key": "hunter2", "region": "eu-west-2"},\n  "gov": {"access_key": "AK2", "secret_key": "SK2", "region_name": "cloudgouv-eu-west-1", "endpoints": {"api": "api.test/api/v1/", "fcu": "x"}, "tls_skip_verify": true}\n}\n`;
  const read = (content, env = {}) => {
    const file = join(tempDir("profile"), "config.json");
    writeFileSync(file, content);
    return readProfile({ ...NO_HOME, OSC_CONFIG_FILE: file, ...env }, "");
  };

  test("variables win over the profile, field by field, and lose a Secret's last newline", () => {
    const { profile, problems, warnings } = read(FILE, { OSC_PROFILE: "gov", OSC_SECRET_KEY: "env\n" });
    expect(profile).toMatchObject({ access_key: "AK2", secret_key: "env", tls_skip_verify: "true" });
    expect(endpointsOf(profile, profile.region)).toEqual({
      api: "https://api.test/api/v1",
      lbu: "https://lbu.cloudgouv-eu-west-1.outscale.com",
    });
    expect([problems, warnings]).toEqual([[], []]);
  });

  test("the default file is read if it is there", () => {
    const HOME = tempDir("home");
    expect(readProfile({ HOME }, "").problems).toEqual([
      expect.stringContaining("OSC_ACCESS_KEY"),
      expect.stringContaining("OSC_SECRET_KEY"),
    ]);
    mkdirSync(join(HOME, ".osc"));
    writeFileSync(join(HOME, ".osc/config.json"), FILE);
    expect(readProfile({ HOME }, "").profile.access_key).toBe("AK");
  });

  test.each(
    Object.entries({
      "a BOM and CRLF": `\uFEFF${FILE.replaceAll("\n", "\r\n")}`,
      "UTF-16": Buffer.from(`\uFEFF${FILE}`, "utf16le"),
      "comments and a trailing comma": `// mine\n${FILE.replace(/\}\n\}/, "},\n}")}`,
      "keys in capitals": FILE.replace("access_key", "ACCESS_KEY"),
    }),
  )("a file with %s reads the same", (_, content) => expect(read(content)).toEqual(read(FILE)));

  test.each([
    [FILE.replace('"hunter2",', '"hunter2"'), {}, "line 2, column 59"],
    [FILE, { OSC_PROFILE: "go" }, 'one of "default", "gov"'],
    ['{"access_key": "AK", "secret_key": "hunter2"}', {}, 'no profile "default"'],
    [FILE.replace('"AK"', "[]"), {}, "must be text"],
    ["[".repeat(500_000), {}, "not JSON"],
    [FILE + " ".repeat(2 ** 20), {}, "1 MiB"],
    [FILE, { OSC_CONFIG_FILE: "/nonexistent/file" }, "no such file"],
  ])("a bad file is refused without showing a secret (%#)", (content, env, words) => {
    expect(() => read(content, env)).toThrow(words);
    expect(() => read(content, env)).not.toThrow("hunter2");
  });

  test("a misspelt key warns, and every bad value is named at once", () => {
    expect(read(FILE.replace("region", "regoin")).warnings).toEqual([
      expect.stringContaining("Did you mean region?"),
    ]);
    const env = {
      OSC_REGION: "x.evil.test/",
      OSC_ENDPOINT_API: "https://user:hunter2@host",
      OSC_TLS_SKIP_VERIFY: "ture",
    };
    const { problems } = read(FILE, env);
    expect(problems.map((text) => text.split(" ")[0]).sort()).toEqual(Object.keys(env).sort());
    expect(problems.join()).not.toContain("hunter2");
  });

  test.each(["a profile", "a file for each"])(
    "a key that is rotated in %s is used with no restart",
    async (form) => {
      const cloud = await newSimulator();
      const folder = tempDir("keys");
      const [config, access, secret] = ["config.json", "access", "secret"].map((name) => join(folder, name));
      const save = (access_key, secret_key) => {
        writeFileSync(config, JSON.stringify({ default: { access_key, secret_key } }));
        writeFileSync(access, `${access_key}\n`);
        writeFileSync(secret, secret_key);
      };
      const files =
        form === "a profile"
          ? { OSC_CONFIG_FILE: config }
          : { OSC_ACCESS_KEY_FILE: access, OSC_SECRET_KEY_FILE: secret };
      cloud.keys = { FIRST: "hunter1", SECOND: "hunter2" };
      save("FIRST", "hunter1");
      let now = 0;
      const [logs, clock] = [[], { ...systemClock, now: () => (now += 1) }];
      const { verify } = await prepare(
        { ...cloud.env, OSC_ACCESS_KEY: "", OSC_SECRET_KEY: "", ...files },
        { logs, clock },
      ).open(signal);
      const keyInUse = () =>
        verify(signal).then(() => /Credential=(\w+)/.exec(cloud.calls.at(-1).headers.authorization)[1]);
      expect(await keyInUse()).toBe("FIRST");

      save("SECOND", "hunter2");
      now += 10_000;
      expect(await keyInUse()).toBe("SECOND");

      save("HALF", "");
      now += 10_000;
      expect(await keyInUse()).toBe("SECOND");
      expect(logs.join()).toContain("Keeping the old credentials: OSC_SECRET_KEY");

      // Revoked before the next look at the file.
      cloud.keys = { THIRD: "hunter3" };
      save("THIRD", "hunter3");
      expect(await keyInUse()).toBe("THIRD");
      expect(logs.join()).not.toContain("hunter");
    },
  );

  test("a wrong secret key stops the start after one try", async () => {
    const cloud = await newSimulator();
    await expect(signIn({ ...cloud.env, OSC_SECRET_KEY: "wrong" })).rejects.toMatchObject({
      name: "UsageError",
      message: expect.stringContaining("secret key"),
    });
    expect(cloud.calls).toMatchObject([
      {
        request: { DryRun: true },
        headers: { "user-agent": expect.stringMatching(/^osc-cloud-controller-manager\/v\d/) },
      },
    ]);
  });
});

describe("the connection", () => {
  const server = makeCertificate();

  test("a private authority is trusted only through the CA bundle, or with verification off", async () => {
    const { env } = await newSimulator({ tls: server });
    await expect(signIn(env)).rejects.toMatchObject({ cause: { code: "DEPTH_ZERO_SELF_SIGNED_CERT" } });
    await signIn({ ...env, SSL_CERT_FILE: server.certFile });
    await signIn({ ...env, OSC_TLS_SKIP_VERIFY: "yes" });
    expect(() => prepare({ ...env, SSL_CERT_FILE: tempFile("ca.crt", "nothing") })).toThrow(
      "no PEM certificate",
    );
  });

  test("a client certificate is shown, from files or from base64", async () => {
    const mine = makeCertificate({ issuer: server, subject: "/CN=client" });
    const cloud = await newSimulator({ tls: { ...server, ca: server.cert, requestCert: true } });
    const env = { ...cloud.env, SSL_CERT_FILE: server.certFile };
    await expect(signIn(env)).rejects.toThrow("No answer");
    await signIn({ ...env, OSC_X509_CLIENT_CERT: mine.certFile, OSC_X509_CLIENT_KEY: mine.keyFile });
    await signIn({
      ...env,
      OSC_X509_CLIENT_CERT_B64: btoa(mine.cert),
      OSC_X509_CLIENT_KEY_B64: btoa(mine.key),
    });
    expect(() =>
      prepare({ ...env, OSC_X509_CLIENT_CERT: mine.certFile, OSC_X509_CLIENT_KEY: server.keyFile }),
    ).toThrow("matching pair");
  });

  test("the proxy carries API calls, but not metadata or what NO_PROXY names", async () => {
    const cloud = await newSimulator({ tls: server });
    const tunnels = [];
    const proxy = createServer().on("connect", (request, socket) => {
      tunnels.push(request.url);
      const upstream = connect(Number(new URL(cloud.url).port), "127.0.0.1", () =>
        socket.write("HTTP/1.1 200 OK\r\n\r\n"),
      );
      socket
        .on("error", () => undefined)
        .pipe(upstream)
        .on("error", () => undefined)
        .pipe(socket);
    });
    const metadata = await cloud.metadata(cloud.account.addVm());
    const address = await listen(proxy);
    const proxied = { HTTPS_PROXY: address, HTTP_PROXY: address, SSL_CERT_FILE: server.certFile };
    const endpoint = { OSC_ENDPOINT_API: proxiable(cloud.env.OSC_ENDPOINT_API) };
    const env = {
      ...cloud.env,
      ...proxied,
      ...endpoint,
      OSC_REGION: "",
      OSC_CLUSTER_ID: "",
      IMDS_ENDPOINT: metadata.url,
    };
    await signIn({ ...env, NO_PROXY: "example.test,0.0.0.0/8" });
    expect(tunnels).toEqual([]);
    await signIn(env);
    expect(new Set(tunnels)).toEqual(new Set([new URL(proxiable(cloud.url)).host]));
    expect(metadata.requests).toEqual(Array(2).fill(["placement/availability-zone", "instance-id"]).flat());
  });
});

describe("the cluster ID", () => {
  async function find(tags, more = {}) {
    const { cloud, reads } = await client();
    cloud.account.subnets[0].Tags = toTags({
      "OscK8sClusterID/bar": "shared",
      "OscK8sClusterID/foo": "owned",
    });
    const { url } = await cloud.metadata(cloud.account.addVm({ tags }));
    return findCluster({ clusterId: "", metadataEndpoint: url, ...more }, reads, signal);
  }

  test("is the VM's, and its subnet's others count too", async () => {
    expect(await find({ "OscK8sClusterID/foo": "" })).toEqual({
      clusterIds: ["foo", "bar"],
      netId: "net-foo",
    });
  });

  test("is OSC_CLUSTER_ID alone, with no need for a tag or metadata", async () => {
    expect((await find({}, { clusterId: "given", metadataEndpoint: CLOSED_URL })).clusterIds).toEqual([
      "given",
    ]);
  });

  test("is otherwise asked for by name", async () => {
    await expect(find({})).rejects.toThrow("has no tag OscK8sClusterID/<id>. Add it, or set OSC_CLUSTER_ID");
    await expect(find({}, { metadataEndpoint: CLOSED_URL })).rejects.toThrow(
      "set OSC_REGION and OSC_CLUSTER_ID",
    );
  });
});
