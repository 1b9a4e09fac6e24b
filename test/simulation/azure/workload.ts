// The clusters and Services that are tried on Azure, and what such a Service asks for.
import type { ServiceFields } from "../../support/harness/services.ts";
import { inRanges, inVirtualNetwork } from "../../support/azure/simulator/traffic.ts";
import type { Layout, Wish } from "../harness/cloud.ts";
import type { Random } from "../harness/random.ts";

export const INTERNAL = "azure-load-balancer-internal";
export const DENY = "azure-deny-all-except-load-balancer-source-ranges";
export const NO_FLOATING_IP = "azure-disable-load-balancer-floating-ip";
export const IDLE_TIMEOUT = "azure-load-balancer-tcp-idle-timeout";
export const TYPO = "azure-load-balancer-interal";
const PLACEMENT = "azure-load-balancer-configurations";

/** Azure will not have a load balancer with this port, and does not say that it is the reason. */
export const POISONED_PORT = 666;
/** The load balancers of the layout "several", by their primary scale set. */
export const PAIRS = { pool: "kubernetes", second: "kubernetes-2" };

const RANGES = {
  public: [["198.51.100.0/24"], ["203.0.113.0/24", "2001:db8:1::/48"], ["198.51.100.0/24", "203.0.113.0/24"]],
  internal: [["10.2.0.0/16"], ["10.3.0.0/16", "fd00:10:0:3::/64"]],
};
/** One from each of those ranges, and one from none. */
export const SENDERS = {
  public: { IPv4: ["192.0.2.1", "198.51.100.1", "203.0.113.1"], IPv6: ["2001:db8::1", "2001:db8:1::1"] },
  internal: { IPv4: ["10.1.0.9", "10.2.0.1", "10.3.0.1"], IPv6: ["fd00:10:0:2::1", "fd00:10:0:3::1"] },
};

export const PLAIN_LAYOUT = {
  timing: "quick",
  pools: "interfaces",
  machines: ["pool"],
  dualStack: false,
  routes: false,
  neighbours: false,
  poison: "refused",
  whenBusy: "conflict",
  whenDependencyIsBusy: "refuse",
  pageSize: 100,
  varyCase: false,
};

export function randomLayout(random: Random): Layout {
  const pools = random.pick(["interfaces", "interfaces", "addresses", "several"]);
  const others = ["vms", "flex"].filter(() => random.chance(0.35));
  return {
    timing: random.chance(0.25) ? "recorded" : "quick",
    pools,
    machines: pools === "several" ? Object.keys(PAIRS) : ["pool", ...others],
    dualStack: random.chance(0.3),
    routes: random.chance(0.4),
    neighbours: random.chance(0.5),
    poison: random.pick(["refused", "failed"]),
    whenBusy: random.pick(["conflict", "locked", "supersede"]),
    whenDependencyIsBusy: random.pick(["refuse", "fail"]),
    pageSize: random.pick([3, 100, 100]),
    varyCase: random.chance(0.3),
  };
}

/** Every fourth Service is on the user's address "shared", with ports of its own. */
export function randomService(random: Random, layout: Layout, number: number): ServiceFields {
  const shares = number % 4 === 3;
  const internal = !shares && number !== 6 && random.chance(0.4);
  // A deny rule covers a whole address, so only Services that never use the nodes' have one.
  const floating = number % 4 !== 1 || random.chance(0.3);
  const dual = layout.dualStack && !shares && number % 2 === 0;
  const oddity = random.weighted({ none: 20, "bad value": 1.5, typo: 0.7, poisoned: 0.8 });
  const ports = random
    .pick([[[80]], [[443]], [[80], [443]], [[53, "UDP"], [8080]]])
    .map(([port, protocol]) =>
      protocol ? { port: port + (shares ? number : 0), protocol } : port + (shares ? number : 0),
    );
  // Only a public load balancer cannot carry it, so this Service is never internal.
  if (number === 6 && random.chance(0.2)) ports.push({ port: 3868, protocol: "SCTP" });
  if (oddity === "poisoned" && !shares) ports.push(POISONED_PORT);
  const annotations = {
    [oddity === "typo" && !shares ? TYPO : INTERNAL]: (internal || (oddity === "typo" && !shares)) && "true",
    [DENY]: number % 2 === 0 && random.chance(0.5) && "true",
    [NO_FLOATING_IP]: !floating && "true",
    [IDLE_TIMEOUT]: oddity === "bad value" ? "3000" : random.chance(0.2) && "15",
    [PLACEMENT]:
      layout.pools === "several" && !shares && random.chance(0.6) && random.pick(Object.values(PAIRS)),
    "azure-pip-name": shares && "shared",
    "azure-pls-create":
      internal && !dual && floating && layout.pools === "interfaces" && random.chance(0.2) && "true",
  };
  return {
    ports,
    annotations: Object.fromEntries(Object.entries(annotations).filter(([, value]) => value)),
    ...(random.chance(0.5) && {
      loadBalancerSourceRanges: random.pick(RANGES[internal ? "internal" : "public"]),
    }),
    ...(random.chance(0.2) && { externalTrafficPolicy: "Local" }),
    ...(dual && { ipFamilies: ["IPv4", "IPv6"] }),
  };
}

export type AzureWish = ReturnType<typeof wishOf>;

export function wishOf({ metadata, spec }) {
  const annotation = (name: string) => metadata.annotations?.[`service.beta.kubernetes.io/${name}`];
  const internal = annotation(INTERNAL) === "true";
  const ranges = spec.loadBalancerSourceRanges ?? [];
  const badTimeout = Number(annotation(IDLE_TIMEOUT)) > 100;
  const denies = annotation(DENY) === "true" && ranges.length > 0;
  const ports = spec.ports.filter(({ protocol }) => protocol !== "SCTP");
  let problem: Wish["problem"];
  if (badTimeout) problem = { kind: "bad value", word: IDLE_TIMEOUT };
  if (ports.length < spec.ports.length) problem = { kind: "unsupported", word: "SCTP" };
  // Internal IPv6 traffic is addressed to the nodes, where no rule could deny it for one Service alone.
  if (denies && internal && spec.ipFamilies.includes("IPv6"))
    problem = { kind: "unsupported", word: DENY, unclear: true };
  if (annotation(TYPO)) problem = { kind: "typo", word: TYPO, unclear: true };
  return {
    address: `${internal} ${annotation("azure-pip-name")} ${spec.ipFamilies} ${internal && annotation(PLACEMENT)}`,
    problem,
    internal,
    ranges,
    families: spec.ipFamilies,
    ports: ports.map(({ port, protocol, nodePort }) => ({ port, protocol, nodePort })),
    denies,
    floating: annotation(NO_FLOATING_IP) !== "true",
    local: spec.externalTrafficPolicy === "Local",
    shares: Boolean(annotation("azure-pip-name")),
    pair: annotation(PLACEMENT),
    privateLink: annotation("azure-pls-create") === "true",
    idleTimeout: badTimeout ? undefined : Number(annotation(IDLE_TIMEOUT) ?? 4),
  };
}

/** The other settings go on, on the side that the Service was on, for its old sources or narrower new ones. */
export function whileUnclear(wish: AzureWish, { internal, ranges, denies }: AzureWish): AzureWish[] {
  const sources = wish.ranges.length > 0 ? [ranges, wish.ranges] : [ranges];
  const denials = [denies, denies || wish.denies];
  return sources.flatMap((ranges) => denials.map((denies) => ({ ...wish, internal, ranges, denies })));
}

/** Azure's default rules admit the virtual network, unless the Service asks to deny it. */
export function admitsSender({ ranges, internal, denies }: AzureWish, sender: string): boolean {
  if (inRanges(ranges, sender)) return true;
  return internal ? inVirtualNetwork(sender) && !denies : ranges.length === 0;
}
