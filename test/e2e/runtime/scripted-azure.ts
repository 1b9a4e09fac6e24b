// A token service, and a Resource Manager that says whatever a test tells it to: for replies that the
// stateful simulator never gives.
import { once } from "node:events";
import { createServer as createPlainServer } from "node:http";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import { setDefaultCACertificates } from "node:tls";
import { onTestFinished } from "vitest";
import { readConfig } from "../../../shared/azure/config/config.ts";
import { connectAzure } from "../../../shared/azure/connect.ts";
import { createLogger } from "../../../shared/log.ts";
import { makeCertificate, tempFile } from "../../support/harness/index.ts";
import { proxiable } from "../kube/go-between.ts";

const tls = makeCertificate();
setDefaultCACertificates([tls.cert]);

export const never = new AbortController().signal;
export const GROUP = "/subscriptions/sub/resourceGroups/rg";
export const BALANCERS = `${GROUP}/providers/Microsoft.Network/loadBalancers`;
export const MACHINES = `${GROUP}/providers/Microsoft.Compute/virtualMachines`;

export const refusal = (status, code, { details = [], headers = {} } = {}) => ({
  status,
  headers,
  body: { error: { code, message: `Said ${code}.`, details: details.map((detail) => ({ code: detail })) } },
});

/** Gives the replies in turn, and then the last one again and again. */
export const inTurn =
  (...replies) =>
  () =>
    replies.length > 1 ? replies.shift() : replies[0];

/** `answer` returns `{status, headers, body}`, or "reset". The server stops with the test. */
export async function listen(answer, { secure = true, port = 0 } = {}) {
  const requests = [];
  const handle = async (incoming, response) => {
    const { method, headers } = incoming;
    const { pathname: path, searchParams } = new URL(incoming.url, url);
    const query = Object.fromEntries(searchParams);
    const request = { at: performance.now(), method, path, query, headers, body: await text(incoming) };
    requests.push(request);
    const reply = await answer(request);
    if (reply === "reset") return response.destroy();
    const body = typeof reply.body === "object" ? JSON.stringify(reply.body) : reply.body;
    response
      .writeHead(reply.status ?? 200, { "content-type": "application/json", ...reply.headers })
      .end(body);
  };
  const server = secure ? createServer(tls, handle) : createPlainServer(handle);
  await once(server.listen(port, "127.0.0.1"), "listening");
  const url = secure
    ? proxiable(`https://127.0.0.1:${server.address().port}`)
    : `http://127.0.0.1:${server.address().port}`;
  onTestFinished(() => server.close().closeAllConnections());
  return { url, requests, server };
}

/** Tokens are "TENANT-1", "TENANT-2" and so on. `answer` may return a reply in place of one. */
async function startEntra() {
  const entra = { signIns: [], seconds: 3600, answer: () => undefined };
  const { url } = await listen(({ path, body }) => {
    const tenant = path.split("/")[1];
    const base = `${url}/${tenant}`;
    if (path.endsWith("/openid-configuration")) {
      const [token_endpoint, authorization_endpoint, jwks_uri] = ["token", "authorize", "keys"].map(
        (name) => `${base}/oauth2/v2.0/${name}`,
      );
      return { body: { issuer: `${base}/v2.0`, token_endpoint, authorization_endpoint, jwks_uri } };
    }
    entra.signIns.push({ tenant, ...Object.fromEntries(new URLSearchParams(body)) });
    const access_token = `${tenant}-${entra.signIns.length}`;
    return entra.answer() ?? { body: { token_type: "Bearer", expires_in: entra.seconds, access_token } };
  });
  return Object.assign(entra, { url });
}

export async function scriptedAzure(
  answer = () => ({ body: {} }),
  { config = {}, env = {}, ...options } = {},
) {
  const [entra, manager] = await Promise.all([startEntra(), listen(answer)]);
  const file = tempFile("environment.json", {
    resourceManagerEndpoint: manager.url,
    activeDirectoryEndpoint: entra.url,
    tokenAudience: "https://audience.test",
  });
  const environment = { AZURE_ENVIRONMENT_FILEPATH: file, ...env };
  const settings = {
    ...{ cloud: "AzureStackCloud", disableAzureStackCloud: true, subscriptionId: "sub", resourceGroup: "rg" },
    ...{ tenantId: "home", aadClientId: "app", aadClientSecret: "hunter2", ...config },
  };
  const logged = [];
  const log = createLogger({ format: "text", verbosity: 9 }, (line) => logged.push(line));
  const connection = await connectAzure(
    {
      config: readConfig(settings, environment).config,
      env: environment,
      log,
      mayWrite: () => true,
      ...options,
    },
    never,
  );
  return { ...connection, ...manager, entra, logged };
}
