import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

/** Nothing listens on the discard port, so a request there is refused at once. */
export const CLOSED_URL = "http://127.0.0.1:9";

/**
 * A loopback port that stays ours until this process ends, also while its server restarts. It lies below
 * the ephemeral range, and holding the UDP port of the same number keeps other workers off it.
 */
export async function freePort(): Promise<number> {
  for (let attempt = 1; ; attempt++) {
    const port = randomInt(20_000, 30_000);
    const claim = createSocket("udp4");
    try {
      await once(claim.bind(port, "127.0.0.1"), "listening");
      const probe = createServer().listen(port, "127.0.0.1");
      await once(probe, "listening");
      await once(probe.close(), "close");
      claim.unref();
      return port;
    } catch (error) {
      claim.close();
      if (error.code !== "EADDRINUSE" || attempt === 100) throw error;
    }
  }
}
