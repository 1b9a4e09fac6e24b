// What may stand between a client and a server on loopback: proxies, and a front with a certificate of its own.
import { once } from "node:events";
import { createServer as createPlainServer, request as plainRequest } from "node:http";
import { createServer, request } from "node:https";
import { connect, createServer as createTcpServer } from "node:net";

/** Go never sends loopback through a proxy. This other name for the same socket is not exempt. */
export const proxiable = (url: string) => url.replaceAll("127.0.0.1", "0.0.0.0");

const open = [];

export function stopGoBetweens() {
  for (const item of open.splice(0)) (item.destroy ?? item.close).call(item);
}

async function listen(server, scheme: string) {
  server.on("connection", (socket) => open.push(socket.on("error", () => undefined)));
  open.push(server);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `${scheme}://127.0.0.1:${server.address().port}`;
}

/** Whatever host was asked for, the far end is on loopback. */
function splice(client, port: number, greeting) {
  const upstream = connect(port, "127.0.0.1", () => client.write(greeting));
  open.push(upstream.on("error", () => client.destroy()));
  client.pipe(upstream).pipe(client);
}

/** `login` is "user:password". A `mute` one never answers CONNECT. */
export async function startHttpProxy({ tls = undefined, login = "", mute = false } = {}) {
  const targets = [];
  const server = tls ? createServer(tls) : createPlainServer();
  server.on("connect", ({ url, headers }, client) => {
    if (login && headers["proxy-authorization"] !== `Basic ${btoa(login)}`)
      return client.end("HTTP/1.1 407 Who?\r\n\r\n");
    targets.push(url);
    if (!mute) splice(client, Number(url.split(":").at(-1)), "HTTP/1.1 200 OK\r\n\r\n");
  });
  server.on("request", (incoming, response) => {
    const { host, port, pathname, search } = new URL(incoming.url);
    targets.push(host);
    relay(incoming, response, plainRequest, { port, path: pathname + search });
  });
  return { url: await listen(server, tls ? "https" : "http"), targets };
}

export async function startSocksProxy() {
  const targets = [];
  const server = createTcpServer((client) =>
    client.once("data", () => {
      client.write(Buffer.from([5, 0]));
      client.once("data", (command) => {
        const port = command.readUInt16BE(command.length - 2);
        targets.push(port);
        splice(client, port, Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
      });
    }),
  );
  return { url: await listen(server, "socks5"), targets };
}

function relay(incoming, response, send, options) {
  const { method, headers } = incoming;
  const outgoing = send({ host: "127.0.0.1", method, headers, agent: false, ...options }, (reply) =>
    reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
  );
  incoming.pipe(outgoing.on("error", () => response.destroy()));
}

/** Passes requests on to the API server. `intercept` may change one, or answer it and return true. */
export async function startFront(cluster, { tls = cluster.tls, intercept = () => false } = {}) {
  const handle = (incoming, response) => {
    if (intercept(incoming, response)) return;
    const target = { port: new URL(cluster.url).port, path: incoming.url, ca: cluster.tls.cert };
    relay(incoming, response, request, { ...target, servername: "localhost" });
  };
  return listen(tls ? createServer(tls, handle) : createPlainServer(handle), tls ? "https" : "http");
}
