// If kubectl connects, we connect. Each set-up is run through the real kubectl and through a built command.
import { chmodSync } from "node:fs";
import { delimiter, dirname } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { stringify } from "yaml";
import { CONTROLLER } from "../../support/azure/world.ts";
import {
  CLOSED_URL,
  makeCertificate,
  runCommand,
  runProcess,
  startCluster,
  tempDir,
  tempFile,
  toolPath,
} from "../../support/harness/index.ts";
import { proxiable, startFront, startHttpProxy, startSocksProxy, stopGoBetweens } from "./go-between.ts";

let cluster, token, alice;
const stranger = makeCertificate({ subject: "/CN=stranger" });
const base64 = (text) => Buffer.from(text).toString("base64");
const NO_CA = { "certificate-authority": undefined };
const NO_TOKEN = { token: undefined };

beforeAll(async () => {
  cluster = await startCluster();
  ({ token } = await cluster.user("operator"));
  alice = makeCertificate({ subject: "/O=system:masters/CN=alice", issuer: cluster.tls });
});
afterEach(stopGoBetweens);
afterAll(() => cluster?.stop());

const config = ({ server = {}, user = {}, ...rest } = {}) => ({
  apiVersion: "v1",
  kind: "Config",
  "current-context": "c",
  contexts: [{ name: "c", context: { cluster: "k", user: "u" } }],
  clusters: [
    { name: "k", cluster: { server: cluster.url, "certificate-authority": cluster.tls.certFile, ...server } },
  ],
  users: [{ name: "u", user: { token, ...user } }],
  ...rest,
});

/** A user whose plugin runs `script` and then prints `status`. */
function plugin(script, exec = {}, status = { token }) {
  const apiVersion = exec.apiVersion ?? "client.authentication.k8s.io/v1";
  const answer = JSON.stringify({ apiVersion, kind: "ExecCredential", status });
  const command = tempFile("plugin", `#!/bin/sh\nset -e\n${script}\ncat ${tempFile("answer", answer)}\n`);
  chmodSync(command, 0o755);
  return { user: { ...NO_TOKEN, exec: { apiVersion, command, interactiveMode: "IfAvailable", ...exec } } };
}

/** The first list of Nodes by each client goes wrong. */
async function failingOnce(fail) {
  const failed = new Set();
  const intercept = ({ url, headers }, response) => {
    if (!url.startsWith("/api/v1/nodes") || failed.has(headers["user-agent"])) return false;
    failed.add(headers["user-agent"]);
    fail(response);
    return true;
  };
  return { server: { server: await startFront(cluster, { intercept }) } };
}

const signedIn = (incoming) => void (incoming.headers.authorization = `Bearer ${token}`);

/** Each gives parts of a `config`, or a whole `file`, with `env`, `args`, and a `proxy` that both must use. */
const CONNECTS = {
  "a token": () => ({}),
  "a token file that is fresher than the token": () => ({
    user: { token: "stale", tokenFile: tempFile("token", `${token}\n`) },
  }),
  "a client certificate in wrapped base64": () => ({
    user: {
      ...NO_TOKEN,
      "client-certificate-data": base64(alice.cert).replace(/.{76}/g, "$&\n"),
      "client-key-data": base64(alice.key),
    },
  }),
  "unused entries that are broken": () => {
    const { clusters, users } = config();
    return {
      clusters: [{ name: "half", cluster: {} }, ...clusters],
      users: [
        { user: { tokenFile: "/nowhere" } },
        { name: "old", user: { "auth-provider": { name: "gcp" } } },
        ...users,
      ],
    };
  },
  "a server given only on the command line": () => ({ server: { server: undefined }, master: cluster.url }),
  "--context": () => ({ "current-context": "deleted", args: ["--context=c"] }),
  "several files, of which one is missing and one empty": () => {
    const { users, ...rest } = config();
    const files = [tempFile("empty", ""), tempFile("a", rest), "/nowhere", tempFile("b", { users })];
    return { env: { KUBECONFIG: files.join(delimiter) } };
  },
  "YAML with a second document and an old word for true": () => ({
    file: `${stringify(config({ server: { ...NO_CA, "insecure-skip-tls-verify": true } })).replace(": true", ": yes")}---\nnote: x\n`,
  }),
  "impersonation of a group": () => ({
    user: {
      as: "zoë",
      "as-uid": "1",
      "as-groups": ["staff", "system:masters"],
      "as-user-extra": { "a.b/c": ["d"] },
    },
  }),
  "a plugin that wants the cluster": () =>
    plugin(
      `echo "$KUBERNETES_EXEC_INFO" | grep -q '"server":"${cluster.url}".*"certificate-authority-data"'`,
      {
        provideClusterInfo: true,
      },
    ),
  "a plugin that reads its standard input": () => plugin("cat >/dev/null"),
  "a plugin with arguments and variables, of the older version": () =>
    plugin('[ "$1 $WHO" = "a b me" ]', {
      apiVersion: "client.authentication.k8s.io/v1beta1",
      args: ["a b"],
      env: [{ name: "WHO", value: "me" }],
    }),
  "a plugin that gives a certificate": () =>
    plugin("", {}, { clientCertificateData: alice.cert, clientKeyData: alice.key }),
  "a certificate beside a broken plugin": () => ({
    user: { ...plugin("exit 1").user, "client-certificate": alice.certFile, "client-key": alice.keyFile },
  }),
  "an OIDC token that is still good": async () => {
    const jwt = ["{}", JSON.stringify({ exp: 4e9 }), "x"]
      .map((part) => Buffer.from(part).toString("base64url"))
      .join(".");
    const intercept = (incoming) => incoming.headers.authorization === `Bearer ${jwt}` && signedIn(incoming);
    const settings = { "id-token": jwt, "client-id": "k", "idp-issuer-url": CLOSED_URL };
    return {
      server: { server: await startFront(cluster, { intercept }) },
      user: { ...NO_TOKEN, "auth-provider": { name: "oidc", config: settings } },
    };
  },
  "a CA in SSL_CERT_FILE": () => ({ server: NO_CA, env: { SSL_CERT_FILE: cluster.tls.certFile } }),
  "a CA in the second folder of SSL_CERT_DIR": () => ({
    server: NO_CA,
    env: { SSL_CERT_DIR: [tempDir(), dirname(cluster.tls.certFile)].join(delimiter) },
  }),
  "a bundle with a damaged certificate and a Latin-1 remark": () => {
    const bundle = `# Société\n${stranger.cert.replace(/\n.{20}/, "\nAAAA")}${cluster.tls.cert}`;
    return { server: { "certificate-authority": tempFile("ca", Buffer.from(bundle, "latin1")) } };
  },
  "an intermediate as the only CA": async () => {
    const intermediate = makeCertificate({ subject: "/CN=intermediate", issuer: stranger });
    const server = await startFront(cluster, { tls: makeCertificate({ issuer: intermediate }) });
    return { server: { server, "certificate-authority": intermediate.certFile } };
  },
  "an address as tls-server-name": () => ({ server: { "tls-server-name": "::1" } }),
  "a server behind a path": async () => {
    const intercept = (incoming) =>
      void (incoming.url = incoming.url.replace(/^\/k8s\/c-1\/|^\//, (path) =>
        path === "/" ? "/wrong/" : "/",
      ));
    return { server: { server: `${await startFront(cluster, { intercept })}/k8s/c-1/` } };
  },
  "kubectl proxy, which gets no token": async () => {
    const intercept = (incoming) => !incoming.headers.authorization && signedIn(incoming);
    return {
      server: { server: await startFront(cluster, { tls: null, intercept }) },
      user: { token: "stale" },
    };
  },
  "a proxy-url with a password": async () => {
    const proxy = await startHttpProxy({ login: "me:p@ss" });
    return { proxy, server: { "proxy-url": proxy.url.replace("//", "//me:p%40ss@") } };
  },
  "an https proxy-url whose CA is in the kubeconfig": async () => {
    const proxy = await startHttpProxy({ tls: cluster.tls });
    return { proxy, server: { "proxy-url": proxy.url } };
  },
  "a SOCKS proxy-url": async () => {
    const proxy = await startSocksProxy();
    return { proxy, server: { "proxy-url": proxy.url } };
  },
  "https_proxy with no scheme": async () => {
    const proxy = await startHttpProxy();
    return {
      proxy,
      server: { server: proxiable(cluster.url) },
      env: { https_proxy: new URL(proxy.url).host },
    };
  },
  "HTTP_PROXY before a plain server": async () => {
    const proxy = await startHttpProxy();
    const server = proxiable(await startFront(cluster, { tls: null, intercept: signedIn }));
    return { proxy, server: { server }, env: { HTTP_PROXY: proxy.url } };
  },
  "HTTP_PROXY alone, which does not carry https": () => ({
    server: { server: proxiable(cluster.url) },
    env: { HTTP_PROXY: CLOSED_URL },
  }),
  "a range in NO_PROXY": () => ({
    server: { server: proxiable(cluster.url) },
    env: { HTTPS_PROXY: CLOSED_URL, NO_PROXY: "a.test, 0.0.0.0/8" },
  }),
  "one 429 with Retry-After": () =>
    failingOnce((response) => response.writeHead(429, { "retry-after": "1" }).end()),
  "one closed connection": () => failingOnce((response) => response.destroy()),
};

/** With what we must say. */
const FAILS = {
  "another CA in the kubeconfig, though SSL_CERT_FILE has the right one": () => ({
    server: { "certificate-authority": stranger.certFile },
    env: { SSL_CERT_FILE: cluster.tls.certFile },
    says: /cannot reach the API server.*certificate/,
  }),
  "a wrong tls-server-name": () => ({ server: { "tls-server-name": "other.test" }, says: /other\.test/ }),
  "impersonation of a user with no rights": () => ({ user: { as: "nobody" }, says: /nobody.*cannot list/ }),
  "an unknown --context": () => ({ args: ["--context=prod"], says: /no context named \\"prod\\"/ }),
  "a plugin that fails": () => ({
    ...plugin("echo Sign in first >&2; exit 7"),
    says: /Sign in first[^]*code 7/,
  }),
  "a plugin that is not installed": () => ({
    ...plugin("", { command: "no-such-plugin", installHint: "Install it with brew" }),
    says: /not installed \(Install it with brew\)/,
  }),
  "a plugin that needs a terminal": () => ({
    ...plugin("", { interactiveMode: "Always" }),
    says: /needs a terminal/,
  }),
  "an https proxy that nobody vouches for": async () => ({
    server: { "proxy-url": (await startHttpProxy({ tls: stranger })).url },
    says: /through the proxy \(the kubeconfig's proxy-url is 127.*certificate/,
  }),
  "a 500 with no Retry-After": async () => ({
    ...(await failingOnce((response) => response.writeHead(500).end())),
    says: /answered 500/,
  }),
};

async function tryBoth({ file, env, args = [], master, proxy, says, ...parts }) {
  const options = { env: { KUBECONFIG: tempFile("config", file ?? config(parts)), ...env } };
  const proxied = () => (proxy ? proxy.targets.splice(0).length > 0 : true);
  const kubectl = await runProcess(
    toolPath("kubectl"),
    ["get", "nodes", ...args, ...(master ? [`--server=${master}`] : [])],
    options,
  );
  const theirs = kubectl.code === 0 && proxied();
  const doctor = await runCommand(
    CONTROLLER,
    ["doctor", "-ojson", ...args, ...(master ? [`--master=${master}`] : [])],
    options,
  );
  const { severity } = JSON.parse(doctor.stdout).findings.find(({ check }) => check === "cluster");
  if (says) expect(doctor.log).toMatch(says);
  expect(doctor.log).not.toContain(token);
  return {
    outcome: { kubectl: theirs, ours: severity === "ok" && proxied() },
    log: kubectl.stderr + doctor.log,
  };
}

test.each(Object.keys(CONNECTS))("both connect with %s", async (name) => {
  const { outcome, log } = await tryBoth(await CONNECTS[name]());
  expect(outcome, log).toEqual({ kubectl: true, ours: true });
});

test.each(Object.keys(FAILS))("neither connects with %s", async (name) => {
  const { outcome, log } = await tryBoth(await FAILS[name]());
  expect(outcome, log).toEqual({ kubectl: false, ours: false });
});
