import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";

/** A TCP relay to a loopback server, for network faults. TLS passes through it. */
export async function startProxy(targetUrl: string) {
  const target = new URL(targetUrl);
  const links = new Set<{ sockets: Socket[]; silent: boolean }>();
  let mode: "relay" | "silent" | "refuse" = "relay";
  let accepted = 0;

  const server = createServer({ noDelay: true }, (client) => {
    accepted++;
    if (mode === "refuse") return void client.resetAndDestroy();
    const upstream = connect({ host: "127.0.0.1", port: Number(target.port), noDelay: true });
    const link = { sockets: [client, upstream], silent: mode === "silent" };
    links.add(link);
    for (const [from, to] of [link.sockets, link.sockets.toReversed()]) {
      from.on("data", (chunk) => link.silent || to.write(chunk));
      from.on("error", () => undefined);
    }
    // A silent link hides even the server's going away.
    upstream.on("close", () => link.silent || client.end());
    client.on("close", () => {
      upstream.destroy();
      links.delete(link);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const cut = () => links.forEach(({ sockets: [client] }) => client.resetAndDestroy());
  const silenceOpen = () => links.forEach((link) => (link.silent = true));

  return {
    url: `${target.protocol}//127.0.0.1:${server.address().port}`,
    /** How many connections have come in so far. */
    accepted: () => accepted,
    /** Resets the open connections. New ones work. */
    cut,
    /** The open connections stay open and never carry another byte. New ones work. */
    silenceOpen,
    /** Open and new connections carry nothing, until `restore`. */
    silence() {
      mode = "silent";
      silenceOpen();
    },
    /** Open and new connections are reset, until `restore`. */
    refuse() {
      mode = "refuse";
      cut();
    },
    /** New connections work again. Silenced ones stay silent. */
    restore: () => void (mode = "relay"),
    async stop() {
      links.forEach(({ sockets: [client] }) => client.destroy());
      await once(server.close(), "close");
    },
  };
}
