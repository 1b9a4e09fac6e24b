// The clusters and Services that are tried on OUTSCALE, and what such a Service asks for.
import { BlockList } from "node:net";
import type { ServiceFields } from "../../support/harness/services.ts";
import { CERTIFICATE } from "../../support/outscale/objects.ts";
import type { Layout, Wish } from "../harness/cloud.ts";
import type { Random } from "../harness/random.ts";

const PREFIX = "osc-load-balancer-";
const IDLE_TIMEOUT = "connection-idle-timeout";
const TYPO = "interal";

const RANGES = [["198.51.100.0/24"], ["203.0.113.0/24"], ["198.51.100.0/24", "203.0.113.0/24"]];
/** One from each of those ranges, and one from none. */
export const SENDERS = ["192.0.2.1", "198.51.100.1", "203.0.113.1"];

export const PLAIN_LAYOUT = { pools: ["first"], twin: false, slow: false, pageSize: 1000 };

export const randomLayout = (random: Random): Layout => ({
  pools: random.pick([["first"], ["first", "second"]]),
  twin: random.chance(0.5),
  /** Whether load balancers take their time to come and go. */
  slow: random.chance(0.5),
  pageSize: random.pick([8, 1000, 1000]),
});

/** What is fixed at creation depends only on the number. */
export function randomService(random: Random, _: Layout, number: number): ServiceFields {
  const oddity = random.weighted({ none: 20, "bad value": 1.5, typo: 0.7, udp: 0.7 });
  const usersGroup = number % 4 === 3;
  // Services that share the user's group have ports of their own.
  const ports = random.pick([[80], [443], [80, 443]]).map((port) => port + (usersGroup ? number : 0));
  const annotations = {
    name: number % 2 === 0 && `lb-${number}${number === 6 ? ",lb-6b" : ""}`,
    instances: number === 6 && "2",
    internal: number === 1 && "true",
    [TYPO]: number !== 1 && oddity === "typo" && "true",
    "security-group": usersGroup && "sg-users",
    "proxy-protocol": random.chance(0.25) && "*",
    "ssl-cert": random.chance(0.2) && CERTIFICATE,
    [IDLE_TIMEOUT]: oddity === "bad value" ? "5m" : random.chance(0.2) && "15",
  };
  return {
    ports: oddity === "udp" ? [...ports, { port: 53, protocol: "UDP" }] : ports,
    annotations: Object.fromEntries(
      Object.entries(annotations).flatMap(([key, value]) => (value ? [[PREFIX + key, value]] : [])),
    ),
    ...(random.chance(0.5) && { loadBalancerSourceRanges: random.pick(RANGES) }),
    ...(random.chance(0.2) && { externalTrafficPolicy: "Local" }),
  };
}

export type OutscaleWish = ReturnType<typeof wishOf>;

export function wishOf({ metadata, spec }) {
  const annotation = (name: string) => metadata.annotations?.[`service.beta.kubernetes.io/${PREFIX}${name}`];
  const ports = spec.ports.filter(({ protocol }) => protocol === "TCP");
  const idleTimeout = annotation(IDLE_TIMEOUT) ?? "60";
  let problem: Wish["problem"];
  if (idleTimeout === "5m") problem = { kind: "bad value", word: IDLE_TIMEOUT };
  if (ports.length < spec.ports.length) problem = { kind: "unsupported", word: "UDP" };
  if (annotation(TYPO)) problem = { kind: "typo", word: TYPO, unclear: true };
  return {
    address: "its load balancer's",
    problem,
    instances: Number(annotation("instances") ?? 1),
    internal: annotation("internal") === "true",
    ranges: spec.loadBalancerSourceRanges ?? ["0.0.0.0/0"],
    ports: ports.map(({ port, nodePort }) => ({ port, nodePort })),
    checkPort: spec.healthCheckNodePort ?? ports[0].nodePort,
    protocol: annotation("ssl-cert") ? "SSL" : "TCP",
    proxied: annotation("proxy-protocol") === "*",
    idleTimeout: idleTimeout === "5m" ? undefined : idleTimeout,
  };
}

/** The other settings go on, for the old sources. */
export const whileUnclear = (wish: OutscaleWish, { ranges }: OutscaleWish): OutscaleWish[] => [
  { ...wish, ranges },
];

const sendersByRange = new Map<string, string[]>();

export function inRange(range: string, sender: string): boolean {
  if (!sendersByRange.has(range)) {
    const [network, length] = range.split("/");
    const list = new BlockList();
    list.addSubnet(network, Number(length));
    sendersByRange.set(
      range,
      SENDERS.filter((item) => list.check(item)),
    );
  }
  return sendersByRange.get(range).includes(sender);
}

export const admits = ({ ranges }: { ranges: string[] }, sender: string) =>
  ranges.some((range) => inRange(range, sender));
