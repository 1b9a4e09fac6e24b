// A Service's spec and annotations as one typed value, with all that is wrong with them.
import ipaddr from "ipaddr.js";
import { familyOf, type Family } from "../../../shared/cidr.ts";
import { quote } from "../../../shared/text.ts";
import type { Notice } from "../../cloud/load-balancers.ts";
import type { Port, ServiceSpec } from "../../cluster/service.ts";
import type { Annotation } from "../../annotations/definition.ts";
import { AnnotationReader } from "../../annotations/reader.ts";
import { address, orBlank } from "../../annotations/values.ts";
import { LIMITS } from "../model/limits.ts";
import type { IpTag } from "../model/resources.ts";
import { OWNERSHIP_TAGS, parseTagList, type Tags } from "../model/tags.ts";
import { readAccess, type Access } from "./access.ts";
import { addresses, catalogue, placement, privateLink, probes, rules } from "./catalogue.ts";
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
  /** The ports that get a rule. With HA ports, the one that names the rule and gives its probe. */
  readonly ruled: readonly PortSettings[];
  readonly localProbe: ProbeSettings | undefined;
  readonly access: Access;
  readonly privateLink: PrivateLinkSettings | undefined;
  readonly privateLinkGroup: string | undefined;
  readonly notices: readonly Notice[];
  /** If there is any, the rest is only good for finding what the Service already has. */
  readonly holds: readonly string[];
}

export function readSettings(spec: ServiceSpec, sharedProbe: boolean): Settings {
  const reader = new AnnotationReader(spec, catalogue);
  const internal = reader.get(placement.internal) ?? false;
  // What follows from being public is not worth a Warning while that itself is in doubt.
  const surelyPublic = !internal && reader.holds.length === 0;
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
  checkPorts(reader, spec, {
    surelyPublic,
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
    ruled: haPorts ? readHaPort(reader, spec, common) : readPorts(reader, spec, common),
    localProbe,
    access: readAccess(reader, spec, internal),
    privateLink: link,
    privateLinkGroup: reader.get(privateLink.group),
  };
  const ruleCount = settings.ruled.length * spec.families.length;
  if (ruleCount > LIMITS.rulesPerInterface) {
    reader.hold(
      `The Service needs ${ruleCount} load balancing rules, and Azure allows ${LIMITS.rulesPerInterface} for each node. Use fewer ports, or HA ports on an internal Service.`,
      "InvalidService",
    );
  }
  return { ...settings, notices: reader.notices, holds: [...new Set(reader.holds)] };
}

function readPorts(
  reader: AnnotationReader,
  spec: ServiceSpec,
  common: "local" | "shared" | undefined,
): PortSettings[] {
  return spec.ports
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
  common: "local" | "shared" | undefined,
): PortSettings[] {
  const probed = spec.ports.find(({ protocol }) => protocol === "TCP");
  const probe = common ?? (probed && readPortProbe(reader, spec, probed));
  return spec.ports.slice(0, 1).map((port) => ({ ...port, probe }));
}

function checkPorts(
  reader: AnnotationReader,
  { ports }: ServiceSpec,
  { surelyPublic, needsNodePorts }: { surelyPublic: boolean; needsNodePorts: boolean },
): void {
  const hold = (problem: string) => reader.hold(problem, "InvalidService");
  for (const { port, protocol, nodePort } of ports.filter((item) => !reader.get(rules.noRule, item.port))) {
    if (protocol === "SCTP" && surelyPublic) {
      hold(
        `Port ${port} is SCTP, which Azure carries only on an internal load balancer. Set ${placement.internal.key}: "true".`,
      );
    }
    if (port > 65534) hold(`Port ${port} is above 65534, the highest that Azure forwards. Use another port.`);
    if (needsNodePorts && nodePort === 0) {
      hold(
        `Port ${port} has no node port, which it needs without floating IP. Set allocateLoadBalancerNodePorts: true.`,
      );
    }
  }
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
  const inSpec = reader.parse("spec.loadBalancerIP", spec.loadBalancerIp, {
    type: orBlank(address()),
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
    );
  }
  if (!spec.families.includes("IPv4"))
    reader.hold(`Annotation ${create.key} needs IPv4 among the Service's ipFamilies.`);
  if (link.addresses.length > link.count) {
    reader.hold(
      `Annotation ${options.addresses.key} has ${link.addresses.length} addresses. Raise ${options.count.key} from ${link.count}.`,
    );
  }
  return link;
}
