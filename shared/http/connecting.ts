/** With HTTP/1.1 a dead connection takes one request with it, and a large list can't delay a Lease. */
export const CONNECTING = { allowH2: false, connectTimeout: 10_000 } as const;
