import type { Machine } from "./simulator/fixtures.ts";

/** The Node that an agent has initialised. `fields` has `labels`, `ready`, and fields of the spec. */
export function nodeOf({ name, providerId, ip, ipv6 }: Machine, { labels = {}, ready = true, ...spec } = {}) {
  return {
    metadata: { name, labels },
    spec: { providerID: providerId, ...spec },
    status: {
      addresses: [ip, ipv6].filter(Boolean).map((address) => ({ type: "InternalIP", address })),
      conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
    },
  };
}
