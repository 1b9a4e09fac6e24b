// The simulated OUTSCALE on loopback, with signatures and a metadata service.
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { createCloud } from "./cloud.ts";
import { startMetadata } from "./metadata.ts";
import { verifySignature } from "./signature.ts";

export { REGION, Refusal, tagsOf, toTags } from "./account.ts";

export type Outscale = Awaited<ReturnType<typeof startOutscale>>;

const OAPI_PATH = "/api/v1/";

export async function startOutscale({ clusterId = "foo", tls = undefined as object | undefined } = {}) {
  const cloud = createCloud({ clusterId });
  const metadataServices = [];

  async function serve(incoming, response) {
    const body = await text(incoming).catch(() => undefined);
    if (body === undefined) return;
    const service = incoming.url.startsWith(OAPI_PATH) ? "api" : "elasticloadbalancing";
    const reply = await cloud.answer(
      { service, operation: incoming.url.slice(OAPI_PATH.length), body },
      { headers: incoming.headers, authenticate: () => verifySignature(incoming, body, service, cloud.keys) },
    );
    if (!reply) return void response.destroy();
    const type = service === "api" ? "application/json" : "text/xml";
    const retry = reply.retryAfter && { "retry-after": reply.retryAfter };
    response.writeHead(reply.status, { "content-type": type, ...retry }).end(reply.body);
  }

  const server = tls ? createTlsServer(tls, serve) : createServer(serve);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}`;
  Object.assign(cloud.env, { OSC_ENDPOINT_API: `${url}/api/v1`, OSC_ENDPOINT_LBU: url });

  return Object.assign(cloud, {
    url,

    /** Serves the metadata of a VM from `account.addVm`. Its `url` is a value for IMDS_ENDPOINT. */
    async metadata(vm) {
      const service = await startMetadata(vm);
      metadataServices.push(service);
      return service;
    },

    stop() {
      for (const service of metadataServices) service.stop();
      server.closeAllConnections();
      server.close();
    },
  });
}
