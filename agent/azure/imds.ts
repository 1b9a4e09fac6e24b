// Azure's Instance Metadata Service as a source of facts.
import { describeError } from "../../shared/errors.ts";
import type { Clock } from "../../shared/time.ts";
import { MetadataClient, MetadataError } from "../metadata-client.ts";
import { HIDDEN, type MetadataSource } from "../cloud.ts";
import { imdsFacts, needsLoadBalancer, type ImdsAnswer } from "./imds-facts.ts";

const INSTANCE = "/metadata/instance?api-version=2021-10-01&format=json";
const LOAD_BALANCER = "/metadata/loadbalancer?api-version=2020-10-01&format=json";

/** IMDS allows a VM five requests a second. One is left for its other users. */
const REQUESTS_PER_SECOND = 4;

/** Fields that can hold secrets or personal data, at any depth. Tags are hidden apart from their names. */
const SENSITIVE = new Set(
  ["userData", "customData", "publicKeys", "adminUsername", "encryptionSettings", "tags", "value", "uri"].map(
    (name) => name.toLowerCase(),
  ),
);

export function imdsClient(endpoint: string, clock: Clock): MetadataClient {
  return new MetadataClient({
    endpoint,
    clock,
    headers: { metadata: "true" },
    perSecond: REQUESTS_PER_SECOND,
  });
}

export function imdsSource(client: MetadataClient, nodeName: string): MetadataSource<ImdsAnswer> {
  return {
    origin: "Azure's metadata service (IMDS)",
    async fetch(signal) {
      const instance = await client.json(INSTANCE, signal);
      if (instance === undefined) {
        throw new MetadataError(`GET ${client.endpoint}/metadata/instance answered 404`, { status: 404 });
      }
      if (!needsLoadBalancer(instance)) return { instance };
      try {
        return { instance, loadbalancer: await client.json(LOAD_BALANCER, signal, 2000) };
      } catch (error) {
        return { instance, loadbalancerError: describeError(error) };
      }
    },
    facts: (answer) => imdsFacts(answer, nodeName),
    redact: (answer): unknown =>
      JSON.parse(
        JSON.stringify(answer, (key, value: unknown) => {
          const empty = value === "" || (Array.isArray(value) && value.length === 0);
          return SENSITIVE.has(key.toLowerCase()) && !empty ? HIDDEN : value;
        }),
      ),
  };
}
