// The simulated Azure on one loopback port, for the built commands.
import { once } from "node:events";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import { makeCertificate } from "../../harness/certificates.ts";
import { tempFile } from "../../harness/reaper.ts";
import { createAzure } from "./azure.ts";
import type { Settings } from "./settings.ts";

export { faults } from "./faults.ts";
export { CLIENT_ID, CLIENT_SECRET, GROUP, LOCATION, SUBSCRIPTION, TENANT } from "./settings.ts";
export type { Machine } from "./fixtures.ts";
export type Azure = Awaited<ReturnType<typeof startAzure>>;

let certificate;

export async function startAzure(options: Partial<Settings> = {}) {
  const azure = createAzure(options);

  async function serve(request, response) {
    const { method, headers } = request;
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const url = new URL(request.url, `https://${headers.host}`);
    const reply = await azure.answer({ method, url, headers, body });
    if (!reply) return void response.destroy();
    const length = { "content-length": Buffer.byteLength(reply.text) };
    response.writeHead(reply.status, { ...reply.headers, ...length }).end(reply.text);
  }

  const { cert, key, certFile } = (certificate ??= makeCertificate());
  const server = createServer({ cert, key, keepAliveTimeout: 120_000 }, (...args) => void serve(...args));
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }), "listening");
  const url = `https://127.0.0.1:${server.address().port}`;
  const endpoints = { resourceManagerEndpoint: url, activeDirectoryEndpoint: url, tokenAudience: url };
  const config = { ...azure.config, resourceManagerEndpoint: undefined };

  return {
    ...azure,
    url,
    ca: cert,
    config,
    /** With `config`, this points a program at the simulator. */
    env: {
      AZURE_ENVIRONMENT_FILEPATH: tempFile("environment.json", { name: "AzureStackCloud", ...endpoints }),
      NODE_EXTRA_CA_CERTS: certFile,
      SSL_CERT_FILE: certFile,
    },
    /** Throws if a hook or the simulator itself has thrown. */
    async stop() {
      server.close().closeAllConnections();
      await once(server, "close");
      azure.stop();
    },
  };
}
