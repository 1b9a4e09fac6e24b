// Every Service annotation that Azure understands.
import { quote } from "../../../shared/text.ts";
import type { Annotation, Catalogue } from "../../annotations/definition.ts";
import * as is from "../../annotations/values.ts";
import type { ServiceSpec } from "../../cluster/service.ts";
import { parseTagList, tagProblem, type Tags } from "../model/tags.ts";
import type { IpTag } from "../model/resources.ts";

export const PREFIX = "service.beta.kubernetes.io/";

function define<T>(
  name: string,
  type: is.ValueType<T>,
  defaultText: string,
  meaning: string,
  more: Partial<Annotation<NoInfer<T>>> = {},
): Annotation<T> {
  return { key: PREFIX + name, type, default: defaultText, meaning, ...more };
}

const flag = is.boolean();
const lenient = { fallback: false };
const exposure = { limitsExposure: true };
const SOURCE_KEYS = ["azure-allowed-ip-ranges", "load-balancer-source-ranges", "azure-allowed-service-tags"];
const hasSources = ({ sourceRanges, annotations }: ServiceSpec): boolean =>
  sourceRanges.length > 0 || SOURCE_KEYS.some((key) => annotations[PREFIX + key]?.trim());
/** Lists of sources are joined, so a further one admits more. */
const sources = { ...exposure, narrows: (_: unknown, spec: ServiceSpec) => !hasSources(spec) };
const NAME_RULE = "1 to 80 letters, digits, _, . or -";
const name = is.orBlank(is.matching(/^[a-z0-9]([\w.-]{0,78}\w)?$/i, `an Azure name: ${NAME_RULE}`));
const group = is.orBlank(
  is.trimmed(is.matching(/^[\p{L}\p{N}_().-]{1,90}(?<!\.)$/u, "a resource group's name")),
);
const prefixId = is.orBlank(
  is.matching(
    /^\/subscriptions\/[\w-]+\/resourceGroups\/[^/?#\s]+\/providers\/Microsoft\.Network\/publicIPPrefixes\/[\w.-]+$/i,
    "the resource ID of a public IP prefix",
  ),
);
const protocol = is.orBlank(is.oneOf("Tcp", "Http", "Https"));
const path = is.orBlank(is.trimmed(is.matching(/^[^\s\p{Cc}]{1,1024}$/u, "a path such as /healthz")));
const interval = is.integer(5, 59);
const count = is.integer(2, 23);
const ranges = is.listOf(is.narrowestRange);

const tags: is.ValueType<Tags> = {
  allowed:
    "name=value pairs separated by commas; a name has at most 512 characters and none of <>%&\\?/, a value at most 256",
  parse(text) {
    const parsed = parseTagList(text);
    const bad = Object.entries(parsed.tags).find(([key, value]) => tagProblem(key, value));
    return bad ? { ok: false, item: bad[0] } : is.valid(parsed.tags);
  },
};

const ipTag: is.ValueType<IpTag> = {
  allowed: `type=tag, such as ${quote("RoutingPreference=Internet")}`,
  parse(text) {
    const [, ipTagType, tag] = /^([^=]*[^=\s])\s*=\s*([^=]+)$/.exec(text) ?? [];
    return ipTagType && tag ? is.valid({ ipTagType, tag }) : is.invalid();
  },
};

const ipTags: is.ValueType<IpTag[]> = {
  allowed: is.listOf(ipTag).allowed,
  parse: (text) => (text.trim() === "" ? is.valid([]) : is.listOf(ipTag).parse(text.replace(/,\s*$/, ""))),
};

export const placement = {
  internal: define(
    "azure-load-balancer-internal",
    // The Go controller places "True" on the public load balancer, so its meaning is not clear.
    is.boolean(/^true$/),
    "false",
    "Gives the Service a private address on the internal load balancer.",
    { ...exposure, resembles: /internal(?!.*sub)|private-(lb|load)/i, opposite: /external|public/i },
  ),
  subnet: define(
    "azure-load-balancer-internal-subnet",
    name,
    "`subnetName`",
    "The subnet of an internal address.",
  ),
  configurations: define(
    "azure-load-balancer-configurations",
    is.orBlank(is.listOf(is.matching(/^[\w.-]+$/, "a name from multipleStandardLoadBalancerConfigurations"))),
    "all",
    "With several load balancers, those that the Service may be placed on.",
  ),
};

export const addresses = {
  ipv4: define(
    "azure-load-balancer-ipv4",
    is.orBlank(is.address("IPv4")),
    "`spec.loadBalancerIP`",
    "Pins the address. A public one must belong to an existing public IP. Services that pin the same address share it.",
  ),
  ipv6: define(
    "azure-load-balancer-ipv6",
    is.orBlank(is.address("IPv6")),
    "`spec.loadBalancerIP`",
    "The same for IPv6.",
  ),
  pipName: define(
    "azure-pip-name",
    name,
    "none",
    "Uses this existing public IP. One that you made is never tagged or deleted.",
  ),
  pipNameIpv6: define(
    "azure-pip-name-ipv6",
    name,
    "none",
    "The same for IPv6. An IPv6-only Service may use either.",
  ),
  prefix: define("azure-pip-prefix-id", prefixId, "none", "Takes the new public IP from this prefix."),
  prefixIpv6: define(
    "azure-pip-prefix-id-ipv6",
    prefixId,
    "none",
    "The same for IPv6. An IPv6-only Service may use either.",
  ),
  group: define(
    "azure-load-balancer-resource-group",
    group,
    "`resourceGroup`",
    "The resource group of the public IP, not of the load balancer.",
  ),
  dnsLabel: define(
    "azure-dns-label-name",
    is.trimmed(
      is.matching(
        /^([a-z][a-z0-9-]{1,61}[a-z0-9])?$/i,
        "3 to 63 letters, digits or hyphens, starting with a letter",
      ),
    ),
    "left as it is",
    "The public IP's DNS label. An empty value removes it.",
  ),
  tags: define(
    "azure-pip-tags",
    tags,
    "none",
    "Tags for a public IP that the controller made. They override the cluster's.",
  ),
  ipTags: define(
    "azure-pip-ip-tags",
    ipTags,
    "left as they are",
    "IP tags for a public IP that the controller made. A change **replaces the address**, unless `enableIPTagMutationForExistingPublicIP` is set.",
  ),
  additional: define(
    "azure-additional-public-ips",
    is.orBlank(is.listOf(is.address())),
    "none",
    "Further addresses for the status and the security rules, such as a global load balancer's.",
  ),
};

export const rules = {
  idleTimeout: define(
    "azure-load-balancer-tcp-idle-timeout",
    is.integer(4, 100),
    "4",
    "Minutes before an idle flow is dropped.",
  ),
  noTcpReset: define(
    "azure-load-balancer-disable-tcp-reset",
    flag,
    "false",
    "Drops idle flows without a reset.",
    lenient,
  ),
  noFloatingIp: define(
    "azure-disable-load-balancer-floating-ip",
    flag,
    "false",
    "Sends traffic to the nodes' own addresses and node ports.",
    lenient,
  ),
  haPorts: define(
    "azure-load-balancer-enable-high-availability-ports",
    flag,
    "false",
    "On an internal Service, one rule for all ports and protocols.",
    lenient,
  ),
  noRule: define("port_{port}_no_lb_rule", flag, "false", "No rule or probe for this port.", exposure),
};

export const probes = {
  protocol: define(
    "azure-load-balancer-health-probe-protocol",
    protocol,
    "tcp",
    "The probes' protocol. A port's `appProtocol` overrides it.",
    { fallback: "Tcp" },
  ),
  path: define(
    "azure-load-balancer-health-probe-request-path",
    path,
    "/",
    "The path of HTTP and HTTPS probes. Only a 200 is healthy.",
  ),
  interval: define("azure-load-balancer-health-probe-interval", interval, "5", "Seconds between probes."),
  count: define(
    "azure-load-balancer-health-probe-num-of-probe",
    count,
    "2",
    "Probes in a row that change a node's health. Times the interval, it must be under 120.",
  ),
  portProtocol: define(
    "port_{port}_health-probe_protocol",
    protocol,
    "`appProtocol`, then as above",
    "The protocol for this port.",
    {
      fallback: "Tcp",
    },
  ),
  portPath: define("port_{port}_health-probe_request-path", path, "as above", "The path for this port."),
  portInterval: define(
    "port_{port}_health-probe_interval",
    interval,
    "as above",
    "The interval for this port.",
  ),
  portCount: define("port_{port}_health-probe_num-of-probe", count, "as above", "The count for this port."),
  portTarget: define(
    "port_{port}_health-probe_port",
    is.trimmed(is.matching(/^[\w-]{1,63}$/, "the name of a Service port, or a port number")),
    "its node port",
    "What to probe instead. A Service port stands for its node port; any other number is used as it is.",
  ),
  noProbe: define("port_{port}_no_probe_rule", flag, "false", "No probe for this port.", lenient),
};

export const access = {
  ranges: define(
    "azure-allowed-ip-ranges",
    ranges,
    "none",
    "Admits these sources. Use this or `spec.loadBalancerSourceRanges`, not both.",
    {
      ...sources,
      reason: "InvalidAllowedIPRanges",
      resembles: /allow.*(ip|range|cidr|source)|whitelist|^(?!.*deny).*source-range/i,
    },
  ),
  sourceRanges: define("load-balancer-source-ranges", ranges, "none", "The same; the two lists are joined.", {
    ...sources,
    reason: "InvalidAllowedIPRanges",
  }),
  serviceTags: define(
    "azure-allowed-service-tags",
    is.listOf(is.matching(/^[\w.:/*-]+$/, "a service tag such as AzureFrontDoor.Backend")),
    "none",
    "Admits these Azure service tags.",
    { ...sources, resembles: /service-?tag/i },
  ),
  denyAll: define(
    "azure-deny-all-except-load-balancer-source-ranges",
    flag,
    "false",
    "With source ranges, also shuts out the virtual network, which Azure admits by default.",
    { ...exposure, resembles: /deny/i, narrows: (value, spec) => value && hasSources(spec) },
  ),
  noSecurityRules: define(
    "azure-disable-load-balancer-nsg-rule",
    flag,
    "false",
    "Leaves the Service out of the security group, so that you can write its rules yourself.",
    exposure,
  ),
};

const words = is.listOf(is.matching(/^[\w.*-]+$/, "a name or ID"), "spaces");

export const privateLink = {
  create: define(
    "azure-pls-create",
    is.trimmed(flag),
    "false",
    "Creates a Private Link service. It lasts as long as the frontend.",
    lenient,
  ),
  group: define(
    "azure-pls-resource-group",
    group,
    "`privateLinkServiceResourceGroup`",
    "Its resource group.",
  ),
  name: define(
    "azure-pls-name",
    is.trimmed(name),
    "`pls-` and the frontend's name",
    "Its name, which cannot change.",
  ),
  subnet: define(
    "azure-pls-ip-configuration-subnet",
    is.trimmed(name),
    "the frontend's subnet",
    "The subnet of its NAT addresses.",
  ),
  count: define(
    "azure-pls-ip-configuration-ip-address-count",
    is.integer(1, 8),
    "1",
    "How many NAT addresses it has.",
  ),
  addresses: define(
    "azure-pls-ip-configuration-ip-address",
    is.listOf(is.address("IPv4"), "spaces"),
    "none",
    "Static NAT addresses, no more than the count. The first is primary.",
  ),
  fqdns: define("azure-pls-fqdns", words, "none", "Its domain names."),
  proxyProtocol: define(
    "azure-pls-proxy-protocol",
    is.trimmed(flag),
    "false",
    "Turns on the PROXY protocol.",
    lenient,
  ),
  visibility: define(
    "azure-pls-visibility",
    words,
    "none",
    "The subscriptions that can see it, or `*` for all.",
  ),
  autoApproval: define(
    "azure-pls-auto-approval",
    words,
    "none",
    "The subscriptions whose connections need no approval.",
  ),
};

const withoutEffect = [
  define("azure-load-balancer-mode", is.text, "none", "Applied only to Basic load balancers."),
  define("azure-shared-securityrule", is.text, "none", "Security rules are always shared."),
];

export const catalogue: Catalogue = {
  claims: /^service\.beta\.kubernetes\.io\/(azure[-_]|port[-_])/i,
  sections: [
    { title: "Placement", annotations: Object.values(placement) },
    { title: "Addresses", annotations: Object.values(addresses) },
    { title: "Rules", annotations: Object.values(rules) },
    { title: "Health probes", annotations: Object.values(probes) },
    { title: "Access", annotations: Object.values(access) },
    { title: "Private Link", annotations: Object.values(privateLink) },
    { title: "Accepted without effect", annotations: withoutEffect },
  ],
};
