// Lets load balancer probes that start with a PROXY protocol header reach kube-proxy, which rejects one.
import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { describeError, errorCode, UsageError } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";

const V1_SIGNATURE = Buffer.from("PROXY ");
const V1_MAX_BYTES = 107;
const V2_SIGNATURE = Buffer.from("\r\n\r\n\0\r\nQUIT\n");
const V2_FIXED_BYTES = 16;
const HEADER_TIMEOUT_MS = 10_000;
const IDLE_TIMEOUT_MS = 120_000;
const MAX_CONNECTIONS = 1000;
const BAD_GATEWAY = "HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/** How many of a connection's first bytes are a PROXY header: 0 if it has none. */
export function headerLength(start: Buffer): number | "incomplete" | "invalid" {
  const resembles = (signature: Buffer) =>
    signature.subarray(0, start.length).equals(start.subarray(0, signature.length));
  if (resembles(V1_SIGNATURE)) {
    const end = start.subarray(0, V1_MAX_BYTES).indexOf("\r\n");
    return end >= 0 ? end + 2 : start.length < V1_MAX_BYTES ? "incomplete" : "invalid";
  }
  if (!resembles(V2_SIGNATURE)) return 0;
  if (start.length < V2_FIXED_BYTES) return "incomplete";
  if (start.readUInt8(12) >> 4 !== 2) return "invalid";
  const length = V2_FIXED_BYTES + start.readUInt16BE(14);
  return start.length < length ? "incomplete" : length;
}

export interface ProbeProxyOptions {
  readonly address: string;
  readonly port: number;
  readonly targetPort: number;
  readonly log: Logger;
}

/** Serves until `signal` aborts. */
export async function runProbeProxy(options: ProbeProxyOptions, signal: AbortSignal): Promise<void> {
  const { address, port, targetPort, log } = options;
  if (port === targetPort) {
    throw new UsageError(
      "--health-check-port and --target-port must differ, or the proxy would call itself.",
    );
  }
  const clients = new Set<Socket>();
  let lastProblem = "";
  const note = (problem: string) => {
    if (problem && problem !== lastProblem)
      log.warn(`Probes fail, as port ${targetPort} does not answer: ${problem}`);
    if (!problem && lastProblem) log.info(`Port ${targetPort} answers again`);
    lastProblem = problem;
  };
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    clients.add(client);
    client.on("close", () => clients.delete(client)).on("error", () => client.destroy());
    client.setTimeout(IDLE_TIMEOUT_MS, () => client.destroy());
    afterHeader(client, () => forward(client, targetPort, note));
  });
  server.maxConnections = MAX_CONNECTIONS;
  // With no host, Node listens on both families where it can.
  await once(server.listen(port, address === "0.0.0.0" ? undefined : address), "listening").catch(
    (error: unknown) => {
      const cause = errorCode(error) === "EADDRINUSE" ? "it is in use" : describeError(error);
      throw new UsageError(`Cannot listen on port ${port}: ${cause}. Choose another --health-check-port.`);
    },
  );
  server.on("error", (error) => log.warn(`Cannot accept a connection: ${describeError(error)}`));
  log.info(`Passing probes from port ${port} to localhost:${targetPort}`);
  if (!signal.aborted) await once(signal, "abort");
  server.close();
  for (const client of clients) client.destroy();
}

/** Calls `next` with the client paused at the first byte of its request. */
function afterHeader(client: Socket, next: () => void): void {
  const giveUp = () => client.destroy();
  const timer = setTimeout(giveUp, HEADER_TIMEOUT_MS);
  let start = Buffer.alloc(0);
  const read = (chunk: Buffer) => {
    start = Buffer.concat([start, chunk]);
    const length = headerLength(start);
    if (length === "invalid") giveUp();
    if (typeof length === "string" || length === start.length) return;
    clearTimeout(timer);
    client.off("data", read).off("end", giveUp).pause().unshift(start.subarray(length));
    next();
  };
  client
    .on("data", read)
    .on("end", giveUp)
    .on("close", () => clearTimeout(timer));
}

function forward(client: Socket, port: number, note: (problem: string) => void): void {
  const target = connect({ host: "localhost", port, allowHalfOpen: true, noDelay: true });
  client.on("close", () => target.destroy());
  target.on("connect", () => {
    note("");
    client.pipe(target).pipe(client);
  });
  target.on("error", (error) => {
    note(describeError(error));
    if (client.bytesWritten > 0) client.destroy();
    else client.unpipe(target).resume().end(BAD_GATEWAY);
  });
}
