import { delimiter, dirname, join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { UsageError } from "../../../shared/errors.ts";
import { connectKube, NoClusterError } from "../../../shared/kube/connect.ts";
import { findAccess } from "../../../shared/kube/access.ts";
import { proxyFor } from "../../../shared/http/proxy.ts";
import { tempFile } from "../../support/harness/reaper.ts";

const config = ({ cluster = {}, user = {}, ...rest } = {}) => ({
  "current-context": "c",
  contexts: [{ name: "c", context: { cluster: "k", user: "u" } }],
  clusters: [
    { name: "k", cluster: { server: "https://127.0.0.1:9", "insecure-skip-tls-verify": true, ...cluster } },
  ],
  users: [{ name: "u", user: { token: "s3cret", ...user } }],
  ...rest,
});
const open = (content) =>
  connectKube({ kubeconfig: tempFile("config", content), qps: 1, burst: 1, userAgent: "test" });

describe("a kubeconfig", () => {
  test.each(
    [
      ["", "is not a kubeconfig"],
      ["just words", "is not a kubeconfig"],
      ["users:\n- user:\n    token: s3cret\n  name: [", "not valid YAML or JSON at line 4"],
      ["[".repeat(200_000), "nested"],
      [config({ "current-context": "" }), "no current-context"],
      [config({ "current-context": "prod" }), 'no context named "prod". It has: "c"'],
      [config({ users: [] }), 'no user named "u"'],
      [config({ cluster: { server: "" } }), "server is missing"],
      [config({ cluster: { server: "ftp://s3cret@host" } }), "not a URL"],
      [config({ cluster: { "certificate-authority": "/nowhere/ca.crt" } }), "no such file"],
      [config({ cluster: { "certificate-authority-data": "DATA+OMITTED" } }), "not a PEM file in base64"],
      [config({ user: { token: "two s3cret words" } }), "not one word"],
      [config({ user: { token: "", "auth-provider": { name: "azure" } } }), "kubelogin"],
    ].map(([content, message]) => ({ content, message })),
  )("is refused with '$message'", async ({ content, message }) => {
    const error = await open(content).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(UsageError);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain("s3cret");
  });

  test("with any value in any field is accepted or plainly refused", async () => {
    const fields = [
      ...[
        "server",
        "certificate-authority",
        "certificate-authority-data",
        "tls-server-name",
        "proxy-url",
      ].map((key) => (value) => ({ cluster: { [key]: value } })),
      ...["token", "tokenFile", "exec", "client-key", "client-certificate-data", "username"].map(
        (key) => (value) => ({ user: { [key]: value } }),
      ),
      ...["current-context", "contexts", "clusters", "users"].map((key) => (value) => ({ [key]: value })),
    ];
    const property = fc.asyncProperty(
      fc.constantFrom(...fields),
      fc.jsonValue({ maxDepth: 1 }),
      async (field, value) => {
        await open(config(field(value))).catch((error) => expect(error).toBeInstanceOf(UsageError));
      },
    );
    await fc.assert(property, { seed: 27, numRuns: 120 });
  });

  test("may be spread over KUBECONFIG's files, each with its own relative paths", async () => {
    const { users, ...rest } = config({ user: { tokenFile: "token", exec: { command: "./plugin" } } });
    const files = [tempFile("a", rest), "/nowhere", tempFile("b", { users, "current-context": "outranked" })];
    const env = { KUBECONFIG: files.join(delimiter) };
    const { account, cluster } = await findAccess({ searchHome: true, master: "127.0.0.1:7" }, env);
    const dir = dirname(files[2]);
    expect(account).toMatchObject({
      tokenFile: join(dir, "token"),
      plugin: { command: join(dir, "plugin") },
    });
    expect(cluster.server).toBe("https://127.0.0.1:7");
    await expect(findAccess({}, env)).rejects.toThrow(NoClusterError);
  });
});

describe("in a pod", () => {
  const tokenFile = tempFile("token", "t");
  const folder = dirname(tokenFile);
  const pod = { KUBERNETES_SERVICE_HOST: "fd00::1", KUBERNETES_SERVICE_PORT: "443" };

  test.each([
    [undefined, "https://[fd00::1]"],
    ["api.test:6443", "https://api.test:6443"],
  ])("--master=%s keeps the service account's token and CA", async (master, server) => {
    expect(await findAccess({ master }, pod, folder)).toMatchObject({
      cluster: { server, ca: { file: join(folder, "ca.crt") } },
      account: { tokenFile },
    });
  });

  test("a --master without TLS gets no token", async () => {
    expect((await findAccess({ master: "http://api.test" }, pod, folder)).account).toEqual({});
  });
});

test.each([
  ["https://api.example", "", true],
  ["https://localhost", "", false],
  ["https://corp.example", ".corp.example", true],
  ["https://corp.example", "CORP.example", false],
  ["https://api.example:6443", "api.example:443", true],
  ["https://[fd00::1]", "fd00:0::1", false],
  ["https://[fd00::1]:6443", "[fd00::1]:6443", false],
  ["https://[fd00::1]", "fd00::1:443", true],
  ["https://127.0.0.1:6443", "", false],
  ["https://[::1]:6443", "", false],
  ["https://10.96.0.1", "other, 10.96.0.0/12", false],
  ["https://10.0.0.1", "10.96.0.0/12,0.1", true],
  ["https://api.corp.example:6443", ".corp.example:6443", false],
  ["https://api.corp.example", "*.example", false],
  ["https://notcorp.example", "corp.example", true],
  ["https://api.example", "*", false],
])("%s with NO_PROXY=%s is proxied: %s", (server, NO_PROXY, proxied) => {
  const proxy = proxyFor(new URL(server), { https_proxy: "proxy.example:3128", NO_PROXY });
  expect(proxy?.url.origin).toBe(proxied ? "http://proxy.example:3128" : undefined);
});
