import { DOCUMENTED_ROLE } from "./role.ts";

export const TENANT = "0a0a0a0a-0000-4000-8000-000000000001";
export const SUBSCRIPTION = "0b0b0b0b-0000-4000-8000-000000000002";
export const CLIENT_ID = "0c0c0c0c-0000-4000-8000-000000000003";
export const CLIENT_SECRET = "simulated-client-secret";
export const GROUP = "rg";
export const LOCATION = "eastus";

export type Settings = ReturnType<typeof defaultSettings>;

/** Read at each request, so a test may change them at any time. */
export function defaultSettings() {
  return {
    /** How long an operation runs. `recordedTiming` gives this and the next as real Azure had them. */
    latencyMs: 0 as number | ((call) => number),
    /** The polling hint of a running operation; 0 sends none. */
    retryAfterSeconds: 0 as number | ((call, polls: number, latencyMs: number) => number),
    pageSize: 100,
    /** Azure's documented token buckets. */
    rateLimits: true,
    /** How many times faster they refill, for a test whose controller runs on shortened periods. */
    refillSpeed: 1,
    /** How a write is refused while something that it depends on is Updating: at once, or as its operation. */
    whenDependencyIsBusy: "refuse" as "refuse" | "fail",
    /** The SKUs whose pool members all get a new etag when an interface joins. Only Basic is recorded. */
    joinTouchesMembersOn: ["Basic"],
    /** What a write gets while another runs on the resource: 409, 429, or the other's place. */
    whenBusy: "conflict" as "conflict" | "locked" | "supersede",
    /** Replies spell the resource group of every ID in another case. */
    varyCase: false,
    tokenSeconds: 3600,
    zones: ["1", "2", "3"],
    /** The subscription may change a public IP's IP tags in place. */
    mutableIpTags: false,
    /** The actions of the identity's role, in every scope. */
    actions: DOCUMENTED_ROLE,
    limits: {
      frontends: 600,
      rules: 1500,
      rulesPerNic: 300,
      poolMembers: 5000,
      backendsPerFrontend: 10_000,
      backends: 500_000,
      securityRules: 1000,
      securityAddresses: 4000,
      routes: 400,
      publicIpsPerGroup: 800,
      privateLinksPerLoadBalancer: 8,
      tags: 50,
    },
  };
}
