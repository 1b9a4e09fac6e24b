// A private Azure cloud on loopback, as the credential provider sees it: IMDS, Entra ID and registries.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { connect } from "node:net";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import { commandPath, makeCertificate, tempFile } from "../../support/harness/index.ts";

export const REGISTRY = "team.azurecr.test";
export const BINDING_NAME = "binding.test";
export const POD_TOKEN = "pod-assertion-of-the-service-account";
const AUDIENCE = "https://containerregistry.azure.net";

let certificate;

export const requestFor = (image: string, more = {}) => ({
  apiVersion: "credentialprovider.kubelet.k8s.io/v1",
  kind: "CredentialProviderRequest",
  image,
  ...more,
});

export async function acrRig({ onTestFinished }) {
  certificate ??= makeCertificate({ names: ["*.azurecr.test", "*.eastus.geo.azurecr.test", BINDING_NAME] });
  const accessTokens = new Map();
  const rig = {
    /** Every request: host, path, headers, TLS server name, and query or form. */
    requests: [],
    /** Hosts that were reached through the proxy. */
    tunnels: [],
    /** For each refresh token, whose it is and where it is good. */
    refreshTokens: new Map(),
    /** By path, replies to give first: `{status, headers, body}`, a function that makes one, or "reset". */
    next: {},
    challenge: (host) => `Bearer realm="https://${host}/oauth2/token",service="${host}"`,
  };

  function issue(client, tenant) {
    const claims = Buffer.from(JSON.stringify({ tid: tenant, n: accessTokens.size })).toString("base64url");
    const token = `access.${claims}.signature`;
    accessTokens.set(token, { client, tenant });
    const expires_on = String(Math.floor(Date.now() / 1000) + 3600);
    return { body: { access_token: token, token_type: "Bearer", expires_in: 3600, expires_on } };
  }
  const refusal = (error) => ({ status: 400, body: { error } });

  function answer({ host, path, headers, fields }) {
    if (path === "/metadata/identity/oauth2/token") {
      if (headers.metadata !== "true" || fields.resource !== AUDIENCE) return refusal("invalid_request");
      return issue(fields.client_id ?? fields.msi_res_id ?? fields.mi_res_id ?? "system", "home");
    }
    if (path === "/" || path.endsWith("/oauth2/v2.0/token")) {
      const { client_assertion, client_assertion_type, grant_type, scope } = fields;
      const right = grant_type === "client_credentials" && client_assertion_type.endsWith(":jwt-bearer");
      if (!right || scope !== `${AUDIENCE}/.default`) return refusal("invalid_request");
      if (client_assertion !== POD_TOKEN) return refusal("invalid_client");
      return issue(fields.client_id, path.split("/")[1] || "bound");
    }
    if (path === "/v2/") return { status: 401, headers: { "www-authenticate": rig.challenge(host) } };
    const holder = accessTokens.get(fields.access_token);
    const right = fields.grant_type === "access_token_refresh_token" && fields.service === host;
    if (path !== "/oauth2/exchange" || !right || !holder || holder.tenant !== fields.tenant) {
      return { status: 401, body: { errors: [{ code: "UNAUTHORIZED", message: "not accepted" }] } };
    }
    const token = `refresh-${rig.refreshTokens.size}`;
    rig.refreshTokens.set(token, { ...holder, host });
    return { body: { refresh_token: token } };
  }

  async function serve(request, response) {
    const { headers, socket } = request;
    const url = new URL(request.url, "http://any");
    const fields = Object.fromEntries([...url.searchParams, ...new URLSearchParams(await text(request))]);
    const seen = { host: headers.host, path: url.pathname, headers, fields, serverName: socket.servername };
    rig.requests.push({ ...seen, at: performance.now() });
    const scripted = rig.next[seen.path]?.shift();
    const reply = typeof scripted === "function" ? scripted(seen) : (scripted ?? answer(seen));
    if (reply === "reset") return void socket.destroy();
    response.writeHead(reply.status ?? 200, { "content-type": "application/json", ...reply.headers });
    response.end(JSON.stringify(reply.body ?? {}));
  }

  const [plain, secure] = [createServer(serve), createSecureServer(certificate, serve)];
  await Promise.all([plain, secure].map((server) => once(server.listen(0, "127.0.0.1"), "listening")));
  const port = secure.address().port;
  // As a proxy, it takes every host to the one secure server.
  plain.on("connect", ({ url }, client) => {
    rig.tunnels.push(url);
    const upstream = connect(port, "127.0.0.1");
    for (const socket of [client, upstream]) socket.on("error", () => undefined);
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(upstream).pipe(client);
  });
  onTestFinished(() => [plain, secure].forEach((server) => server.close().closeAllConnections()));

  const plainUrl = `http://127.0.0.1:${plain.address().port}`;
  const env = {
    PATH: dirname(process.execPath),
    IMDS_ENDPOINT: plainUrl,
    HTTPS_PROXY: plainUrl,
    SSL_CERT_FILE: certificate.certFile,
    AZURE_ENVIRONMENT_FILEPATH: tempFile("environment.json", {
      resourceManagerEndpoint: `https://127.0.0.1:${port}`,
      activeDirectoryEndpoint: `https://127.0.0.1:${port}/`,
      tokenAudience: "management",
      containerRegistryDNSSuffix: ".azurecr.test",
    }),
  };

  /** Runs the command as the kubelet does. A `request` that is not an object is sent as it is. */
  function ask(request, { config = {}, flags = [], env: more = {} } = {}) {
    const settings = {
      cloud: "AzureStackCloud",
      tenantId: "home",
      useManagedIdentityExtension: true,
      ...config,
    };
    const args = [tempFile("azure.json", settings), ...flags];
    return new Promise((resolve) => {
      const done = (error, stdout, stderr) => {
        const reply = stdout && JSON.parse(stdout);
        const holderFor = (pattern) => rig.refreshTokens.get(reply.auth[pattern].password);
        resolve({ code: error?.code ?? 0, stdout, stderr, reply, holderFor });
      };
      const { stdin } = execFile(
        commandPath("acr-credential-provider"),
        args,
        { env: { ...env, ...more } },
        done,
      );
      stdin
        .on("error", () => undefined)
        .end(request.constructor === Object ? JSON.stringify(request) : request);
    });
  }

  const bindingFlags = [
    `--ib-sni-name=${BINDING_NAME}:${port}`,
    "--ib-apiserver-ip=127.0.0.1",
    `--ib-ca-file=${certificate.certFile}`,
  ];
  return Object.assign(rig, { ask, bindingFlags, plainUrl, port });
}
