// A Service's spec and annotations as one typed value, with all that is wrong with them.
import ipaddr from "ipaddr.js";
import { familyOf, type Family } from "../../../shared/cidr.ts";
import { quote } from "../../../shared/text.ts";
import type { Notice } from "../../cloud/load-balancers.ts";
import type { Port, ServiceSpec } from "../../cluster/service.ts";
import type { Annotation } from "../../annotations/definition.ts";
import { AnnotationReader } from "../../annotations/reader.ts";
import { address } from "../../annotations/values.ts";
import type { IpTag } from "../model/resources.ts";
import { OWNERSHIP_TAGS, parseTagList, type Tags } from "../model/tags.ts";
import { readAccess, INTERNET, SOURCE_SETTINGS, type Access } from "./access.ts";
import { access, addresses, catalogue, placement, privateLink, probes, rules } from "./catalogue.ts";
import { readLocalProbe, readPortProbe, type ProbeSettings } from "./probes.ts";

export interface AddressChoice {
  readonly pinned: string | undefined;
  readonly pipName: string | undefined;
  readonly prefixId: string | undefined;
}

export interface PortSettings extends Port {
  /** "local" is the Service's one probe of healthCheckNodePort; "shared" is the load balancer's. */
  readonly probe: ProbeSettings | "local" | "shared" | undefined;
}

export interface PrivateLinkSettings {
  readonly name: string | undefined;
  readonly subnet: string | undefined;
  readonly count: number;
  readonly addresses: readonly string[];
  readonly fqdns: readonly string[];
  readonly proxyProtocol: boolean;
  readonly visibility: readonly string[];
  readonly autoApproval: readonly string[];
  /** Whether it sets anything that only the owner of a shared link may set. */
  readonly customised: boolean;
}

export interface Settings {
  readonly internal: boolean;
  /** Empty unless annotated, because only then is it part of names. */
  readonly subnet: string;
  readonly configurations: readonly string[] | undefined;
  readonly address: Readonly<Record<Family, AddressChoice>>;
  readonly pipGroup: string | undefined;
  readonly dnsLabel: string | undefined;
  readonly pipTags: Tags;
  readonly ipTags: readonly IpTag[] | undefined;
  readonly additionalIps: readonly string[];
  readonly idleTimeout: number;
  readonly tcpReset: boolean;
  readonly floatingIp: boolean;
  readonly haPorts: boolean;
  /** The ports that Azure can carry. */
  readonly ports: readonly Port[];
  /** The ports that get a rule. With HA ports, the one that names the rule and gives its probe. */
  readonly ruled: readonly PortSettings[];
  readonly localProbe: ProbeSettings | undefined;
  readonly access: Access;
  /** Whether it wants the virtual network shut out, even if its sources are unclear. */
  readonly asksToDeny: boolean;
  readonly privateLink: PrivateLinkSettings | undefined;
  readonly privateLinkGroup: string | undefined;
  readonly notices: readonly Notice[];
  /** A message for each setting that is not applied. */
  readonly holds: readonly string[];
  readonly held: Held;
}

/** The settings that have their defaults here, and are to keep what Azure has. */
export interface Held {
  readonly internal: boolean;
  /** Which address the Service has, and on which load balancer. */
  readonly address: boolean;
  readonly additionalIps: boolean;
  readonly pipTags: boolean;
  readonly idleTimeout: boolean;
  readonly sources: boolean;
  readonly deny: boolean;
  /** Which ports get a rule. */
  readonly rules: boolean;
  /** Whether any of these says who may reach the Service. */
  readonly unclear: boolean;
}

const SPEC_IP = { key: "spec.loadBalancerIP" };
const { ipv4, ipv6, pipName, pipNameIpv6, prefix, prefixIpv6, group } = addresses;
const ADDRESS_SETTINGS = [
  ...[SPEC_IP, ipv4, ipv6, pipName, pipNameIpv6, prefix, prefixIpv6, group],
  ...[placement.subnet, placement.configurations],
];

/** `wasInternal` stands in for an annotation that is held. */
export function readSettings(spec: ServiceSpec, sharedProbe: boolean, wasInternal?: boolean): Settings {
  const reader = new AnnotationReader(spec, catalogue);
  const internal = wasInternal ?? reader.get(placement.internal) ?? false;
  // What follows from being public is not worth a Warning while that itself is in doubt.
  const surelyPublic = !internal && !reader.held(placement.internal);
  const floatingIp = !reader.get(rules.noFloatingIp);
  const haPorts = internal && (reader.get(rules.haPorts) ?? false);
  const link = readPrivateLink(reader, spec, surelyPublic && floatingIp);
  const localProbe = spec.local && !link?.proxyProtocol ? readLocalProbe(reader, spec) : undefined;
  const common = localProbe ? "local" : sharedProbe && !spec.local ? "shared" : undefined;
  for (const annotation of surelyPublic ? [placement.subnet, rules.haPorts] : []) {
    if (!reader.get<unknown>(annotation)) continue;
    reader.warn(
      `Annotation ${annotation.key} has no effect on a public Service. Set ${placement.internal.key}: "true".`,
    );
  }
  const ports = readCarriedPorts(reader, spec, {
    internal,
    needsNodePorts: !floatingIp || (internal && !haPorts && spec.families.includes("IPv6")),
  });

  const settings = {
    internal,
    subnet: (internal ? reader.get(placement.subnet) : undefined) ?? "",
    configurations: reader.get(placement.configurations),
    address: readAddresses(reader, spec, surelyPublic),
    pipGroup: reader.get(addresses.group),
    dnsLabel: reader.get(addresses.dnsLabel),
    pipTags: readPipTags(reader, spec),
    ipTags: reader.get(addresses.ipTags),
    additionalIps: reader.get(addresses.additional) ?? [],
    idleTimeout: reader.get(rules.idleTimeout) ?? 4,
    tcpReset: !reader.get(rules.noTcpReset),
    floatingIp,
    haPorts,
    ports,
    ruled: (haPorts ? readHaPort : readPorts)(reader, spec, ports, common),
    localProbe,
    access: readAccess(reader, spec, internal),
    asksToDeny: reader.get(access.denyAll) ?? false,
    // A link that exists is then left as it is.
    privateLink: Object.values(privateLink).some((setting) => reader.held(setting)) ? undefined : link,
    privateLinkGroup: reader.get(privateLink.group),
  };
  if (settings.access.denyOthers) checkDeny(reader, spec, settings);
  const open = settings.access.sources.IPv4[0]?.[0] === INTERNET;
  const held = {
    internal: reader.held(placement.internal),
    address: ADDRESS_SETTINGS.some((setting) => reader.held(setting)),
    additionalIps: reader.held(addresses.additional),
    pipTags: reader.held(addresses.tags),
    idleTimeout: reader.held(rules.idleTimeout),
    sources: SOURCE_SETTINGS.some((setting) => reader.held(setting)) || (open && reader.unclear),
    deny: reader.held(access.denyAll),
    rules: spec.ports.some(({ port }) => reader.held(rules.noRule, port)),
    unclear: reader.unclear,
  };
  return { ...settings, notices: reader.notices, holds: reader.holds, held };
}

/** The deny rule names the frontend with floating IP and the nodes without, but some rules ignore that annotation. */
function checkDeny(
  reader: AnnotationReader,
  { families }: ServiceSpec,
  { internal, floatingIp, haPorts }: Pick<Settings, "internal" | "floatingIp" | "haPorts">,
): void {
  const hold = (problem: string) =>
    reader.hold(`Annotation ${access.denyAll.key} ${problem}`, undefined, access.denyAll);
  if (internal && families.includes("IPv6") && (floatingIp || haPorts)) {
    hold(
      `cannot cover an internal IPv6 address, for which Azure has no floating IP. ` +
        `Remove IPv6 from ipFamilies, or set ${rules.noFloatingIp.key}: "true" and use no HA ports.`,
    );
  } else if (haPorts && !floatingIp)
    hold(`cannot cover HA ports, which always use floating IP. Remove ${rules.noFloatingIp.key}.`);
}

function readPorts(
  reader: AnnotationReader,
  spec: ServiceSpec,
  ports: readonly Port[],
  common: "local" | "shared" | undefined,
): PortSettings[] {
  return ports
    .filter(({ port }) => !reader.get(rules.noRule, port))
    .map((port): PortSettings => {
      if (reader.get(probes.noProbe, port.port)) return { ...port, probe: undefined };
      const ownTarget = common === "local" && reader.get(probes.portTarget, port.port) !== undefined;
      const own = port.protocol === "TCP" && (!common || ownTarget);
      return { ...port, probe: own ? readPortProbe(reader, spec, port) : common };
    });
}

function readHaPort(
  reader: AnnotationReader,
  spec: ServiceSpec,
  ports: readonly Port[],
  common: "local" | "shared" | undefined,
): PortSettings[] {
  const probed = ports.find(({ protocol }) => protocol === "TCP");
  const probe = common ?? (probed && readPortProbe(reader, spec, probed));
  return ports.slice(0, 1).map((port) => ({ ...port, probe }));
}

function readCarriedPorts(
  reader: AnnotationReader,
  { ports }: ServiceSpec,
  { internal, needsNodePorts }: { internal: boolean; needsNodePorts: boolean },
): Port[] {
  const problemOf = ({ port, protocol, nodePort }: Port): string | undefined => {
    if (protocol === "SCTP" && !internal)
      return `Port ${port} is SCTP, which Azure carries only on an internal load balancer. Set ${placement.internal.key}: "true".`;
    if (port > 65534)
      return `Port ${port} is above 65534, the highest that Azure forwards. Use another port.`;
    if (needsNodePorts && nodePort === 0)
      return `Port ${port} has no node port, which it needs without floating IP. Set allocateLoadBalancerNodePorts: true.`;
    return undefined;
  };
  return ports.filter((port) => {
    const problem = reader.get(rules.noRule, port.port) ? undefined : problemOf(port);
    if (problem) reader.hold(problem, "InvalidService");
    return !problem;
  });
}

const NOT_PUBLIC = new Set([
  "unspecified",
  "broadcast",
  "multicast",
  "linkLocal",
  "loopback",
  "private",
  "carrierGradeNat",
  "uniqueLocal",
]);
const AZURE_HOST_ADDRESS = "168.63.129.16";

function readAddresses(
  reader: AnnotationReader,
  spec: ServiceSpec,
  surelyPublic: boolean,
): Settings["address"] {
  const inSpec = reader.parse(SPEC_IP.key, spec.loadBalancerIp, {
    type: address(),
    reason: "InvalidService",
  });
  const choose = (family: Family): AddressChoice => {
    const perFamily = (plain: Annotation<string | undefined>, ipv6: Annotation<string | undefined>) =>
      family === "IPv4"
        ? reader.get(plain)
        : (reader.get(ipv6) ?? (spec.families.length === 1 ? reader.get(plain) : undefined));
    const annotation = family === "IPv4" ? addresses.ipv4 : addresses.ipv6;
    const choice = {
      pinned: reader.get(annotation) ?? (familyOf(inSpec ?? "") === family ? inSpec : undefined),
      pipName: perFamily(addresses.pipName, addresses.pipNameIpv6),
      prefixId: perFamily(addresses.prefix, addresses.prefixIpv6),
    };
    const { pinned } = choice;
    const used = surelyPublic && spec.families.includes(family) && !choice.pipName && !choice.prefixId;
    if (used && pinned && (NOT_PUBLIC.has(ipaddr.parse(pinned).range()) || pinned === AZURE_HOST_ADDRESS)) {
      const subject = reader.get(annotation) ? `Annotation ${annotation.key}` : "spec.loadBalancerIP";
      reader.hold(
        `${subject} is ${quote(pinned)}, which is not a public address. For a private one, set ${placement.internal.key}: "true".`,
        undefined,
        annotation,
        placement.internal,
      );
    }
    return choice;
  };
  return { IPv4: choose("IPv4"), IPv6: choose("IPv6") };
}

function readPipTags(reader: AnnotationReader, spec: ServiceSpec): Tags {
  const { key } = addresses.tags;
  const given = Object.entries(reader.get(addresses.tags) ?? {});
  // A Service that could set these could take, or delete, another's address.
  const reserved = given.filter(([name]) => OWNERSHIP_TAGS.includes(name.toLowerCase()));
  const ignored = [...parseTagList(spec.annotations[key] ?? "").dropped, ...reserved.map(([name]) => name)];
  if (ignored.length > 0) {
    reader.warn(
      `Annotation ${key} has the bad value ${quote(spec.annotations[key] ?? "")}: ${ignored.map(quote).join(", ")} is left out. ` +
        "Allowed: name=value pairs separated by commas, other than the controller's own k8s-azure tags.",
    );
  }
  return Object.fromEntries(given.filter((entry) => !reserved.includes(entry)));
}

function readPrivateLink(
  reader: AnnotationReader,
  spec: ServiceSpec,
  publicWithFloatingIp: boolean,
): PrivateLinkSettings | undefined {
  const { create, group, ...options } = privateLink;
  if (!reader.get(create)) return undefined;
  const visibility = reader.get(options.visibility) ?? [];
  const link = {
    name: reader.get(options.name),
    subnet: reader.get(options.subnet),
    count: reader.get(options.count) ?? 1,
    addresses: [...new Set(reader.get(options.addresses))],
    fqdns: reader.get(options.fqdns) ?? [],
    proxyProtocol: reader.get(options.proxyProtocol) ?? false,
    visibility: visibility.includes("*") ? ["*"] : visibility,
    autoApproval: reader.get(options.autoApproval) ?? [],
    customised: Object.values(options).some(({ key }) => key in spec.annotations),
  };
  if (publicWithFloatingIp) {
    reader.hold(
      `Annotation ${create.key} needs ${placement.internal.key}: "true", or ${rules.noFloatingIp.key}: "true".`,
      undefined,
      create,
      placement.internal,
    );
  }
  if (!spec.families.includes("IPv4"))
    reader.hold(`Annotation ${create.key} needs IPv4 among the Service's ipFamilies.`, undefined, create);
  if (link.addresses.length > link.count) {
    reader.hold(
      `Annotation ${options.addresses.key} has ${link.addresses.length} addresses. Raise ${options.count.key} from ${link.count}.`,
      undefined,
      options.addresses,
    );
  }
  return link;
}
