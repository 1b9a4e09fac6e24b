// Makes another controller out of ours, by rewriting what passes between it and the API server.
import { once } from "node:events";
import { createServer, request } from "node:https";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

const disguise = (text: string) =>
  text
    .replace(/"LoadBalancer(Ready|Path|Backends)"/g, '"Foreign$1"')
    .replaceAll("cloud-controller-manager-nodes", "foreign-nodes");

const reveal = (text: string) =>
  text
    .replace(/"Foreign(Ready|Path|Backends)"/g, '"LoadBalancer$1"')
    .replaceAll("foreign-nodes", "cloud-controller-manager-nodes");

/**
 * Returns the kubeconfig of a controller that, like Go's, sets none of our conditions and keeps no list of Nodes.
 * `sees` rewrites each answer and each line of a watch; "" hides it.
 */
export async function distortedKubeconfig(cluster, sees = (line: string) => line) {
  const { cert, key } = cluster.tls;
  const server = createServer({ cert, key }, async (incoming, outgoing) => {
    const sent = await text(incoming).catch(() => "");
    const body = disguise(sent);
    const { authorization, "content-type": type = "application/json" } = incoming.headers;
    const options = { method: incoming.method, ca: cert, headers: { authorization, "content-type": type } };
    const upstream = request(cluster.url + disguise(incoming.url), options, (answer) => {
      outgoing.writeHead(answer.statusCode, { "content-type": "application/json" }).flushHeaders();
      createInterface({ input: answer })
        .on("line", (line) => {
          const seen = sees(reveal(line));
          if (seen) outgoing.write(`${seen}\n`);
        })
        .on("error", () => outgoing.destroy())
        .on("close", () => outgoing.end());
    });
    upstream.on("error", () => outgoing.destroy()).end(body);
    outgoing.on("close", () => outgoing.writableEnded || upstream.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const { token } = await cluster.user("distorted");
  return cluster.writeKubeconfig({ token }, `https://127.0.0.1:${server.address().port}`);
}
