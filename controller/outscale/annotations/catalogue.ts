// Every annotation, defined once. The reference page is generated from this.
import type { Annotation, Catalogue } from "../../annotations/definition.ts";
import * as is from "../../annotations/values.ts";
import { count, flag, pairs, path, subregion, word, words } from "./values.ts";

const DOMAIN = "service.beta.kubernetes.io/";
export const PREFIX = `${DOMAIN}osc-load-balancer-`;
const AWS_GROUPS = `${DOMAIN}aws-load-balancer-security-groups`;

function define<T>(
  suffix: string,
  type: is.ValueType<T>,
  byDefault: string,
  meaning: string,
  more: Partial<Annotation<T>> = {},
): Annotation<T> {
  return { key: PREFIX + suffix, type, default: byDefault, meaning, ...more };
}

const groupIds = words(/^sg-[\w.-]+$/, "a security group ID such as sg-12345678");
const anyText = is.orBlank(is.text);

export const placement = {
  name: define(
    "name",
    words(/^-*[a-z\d][a-z\d-]*$/i, "a name of letters, digits and dashes"),
    "the Service's UID",
    "One name for each instance. It is cut to 32 characters, and dashes at its ends are dropped.",
  ),
  instances: define(
    "instances",
    count(1, 26),
    "1",
    "How many load balancers serve the Service. They share settings, backends and a security group.",
  ),
  internal: define(
    "internal",
    // "0.0.0.0/0" is how manifests written for v0 usually say true.
    is.orBlank(is.boolean(/^(1|t|T|true|True|TRUE|0\.0\.0\.0\/0)$/, /^(0|f|F|false|False|FALSE)$/)),
    "false",
    "Gives the load balancer a private address only. `0.0.0.0/0` also means true.",
    { limitsExposure: true, resembles: /internal|private$/i, opposite: /external|public$/i },
  ),
  subregions: define(
    "subregions",
    is.orBlank(is.listOf(subregion)),
    "a, b, ... of the region",
    "The subregion that each instance prefers.",
    { fallback: [] },
  ),
  subnets: define(
    "subnet-id",
    words(/^subnet-[\w.-]+$/, "a subnet ID such as subnet-12345678"),
    "discovered",
    "The subnet of each instance.",
  ),
  ips: define(
    "ip-id",
    words(
      /^(e?ipalloc-[\w-]+|(\d{1,3}\.){3}\d{1,3})$/,
      "an IPv4 address, or an ID such as eipalloc-12345678",
    ),
    "chosen by OUTSCALE",
    "A public IP of yours for each instance. It outlives the Service. Wins over `ip-pool`.",
  ),
  ipPool: define(
    "ip-pool",
    anyText,
    "none",
    "Takes a free public IP that has the tag `OscK8sIPPool` with this value.",
  ),
  groups: define(
    "security-group",
    groupIds,
    "one is created",
    "Security groups of yours to attach. The first gets the rules for the Service's ports.",
  ),
  awsGroups: define("security-groups", groupIds, "none", "Wins over `security-group`.", { key: AWS_GROUPS }),
  extraGroups: define(
    "extra-security-groups",
    groupIds,
    "none",
    "Security groups to attach and never change.",
  ),
  tags: define(
    "additional-resource-tags",
    pairs,
    "none",
    "Tags for the load balancer. They win over `--extra-loadbalancer-tags`.",
  ),
};

export const traffic = {
  sourceRanges: define(
    "source-ranges",
    is.orBlank(is.listOf(is.range)),
    "0.0.0.0/0",
    "The clients to admit, when `spec.loadBalancerSourceRanges` is empty.",
    {
      key: `${DOMAIN}load-balancer-source-ranges`,
      limitsExposure: true,
      narrows: (ranges = [], spec) =>
        spec.sourceRanges.length === 0 &&
        !ranges.some(({ family, length }) => family === "IPv4" && length === 0),
      resembles: /source-?(range|cidr)|allow.*(ip|range|cidr)|whitelist/i,
    },
  ),
  role: define(
    "target-role",
    anyText,
    "`worker`",
    "The node security group tagged `OscK8sRole/<role>` admits the load balancer. It does not select nodes.",
  ),
  nodeLabels: define(
    "target-node-labels",
    pairs,
    "all nodes",
    "Only nodes with all of these labels are backends.",
  ),
  backendProtocol: define(
    "backend-protocol",
    is.orBlank(is.oneOf("TCP", "SSL", "HTTP", "HTTPS")),
    "`tcp`",
    "What the nodes speak. With `http` the load balancer speaks HTTP too. With a certificate it speaks HTTPS for `http` and `https`, and SSL otherwise.",
  ),
  certificate: define(
    "ssl-cert",
    word(/^[ao]rn:\S+$/, "an ORN such as orn:ows:idauth::012345678910:server-certificate/NAME"),
    "none",
    "Ends TLS on the load balancer with this server certificate.",
  ),
  tlsPorts: define(
    "ssl-ports",
    words(/^(\*|[a-z\d-]+)$/, "a Service port's number or name, or *"),
    "`*`",
    "The ports that use `ssl-cert`.",
  ),
  proxyPorts: define(
    "proxy-protocol",
    words(/^(\*|\d{1,5}|false|no|off|none)$/i, "a node port, or *"),
    "none",
    "The **node ports** that get the client's address by the proxy protocol.",
  ),
};

export const health = {
  interval: define("healthcheck-interval", count(5, 600), "10", "Seconds between checks."),
  timeout: define(
    "healthcheck-timeout",
    count(2, 60),
    "5",
    "Seconds that a check may take, at most the interval.",
  ),
  healthy: define(
    "healthcheck-healthy-threshold",
    count(2, 10),
    "2",
    "Passes in a row that bring a node in.",
  ),
  unhealthy: define(
    "healthcheck-unhealthy-threshold",
    count(2, 10),
    "3",
    "Failures in a row that take it out.",
  ),
  port: define(
    "healthcheck-port",
    count(1, 65_535),
    "the first node port",
    "The port to check. With `externalTrafficPolicy: Local` the default is HTTP `/healthz` on `healthCheckNodePort`.",
  ),
  protocol: define(
    "healthcheck-protocol",
    is.orBlank(is.oneOf("TCP", "SSL", "HTTP", "HTTPS")),
    "`http` with a path, else `tcp`",
    "Needs `healthcheck-port`.",
  ),
  path: define("healthcheck-path", is.orBlank(is.trimmed(path)), "none", "Needs `healthcheck-port`."),
};

export const attributes = {
  log: define(
    "access-log-enabled",
    flag,
    "false",
    "Writes access logs to an OOS bucket. Unset, a load balancer that v0 made is left as it is.",
  ),
  logInterval: define(
    "access-log-emit-interval",
    count(1, 1440),
    "left as it is",
    "Minutes between log files. OUTSCALE documents only 5 and 60.",
  ),
  logBucket: define("access-log-oos-bucket-name", anyText, "left as it is", "The bucket."),
  logPrefix: define("access-log-oos-bucket-prefix", anyText, "left as it is", "The folder in the bucket."),
  draining: define(
    "connection-draining-enabled",
    flag,
    "false",
    "Lets open connections to a removed node finish.",
  ),
  drainingTimeout: define(
    "connection-draining-timeout",
    count(1, 86_400),
    "left as it is",
    "Seconds that they may take.",
  ),
  idleTimeout: define(
    "connection-idle-timeout",
    count(1, 86_400),
    "60",
    "Seconds until a silent connection is closed.",
  ),
};

export const status = {
  address: define(
    "ingress-address",
    is.orBlank(is.oneOf("hostname", "ip", "both")),
    "`hostname`",
    "What the Service's status shows.",
  ),
  ipMode: define(
    "ingress-ipmode",
    is.orBlank(is.oneOf("Proxy", "VIP")),
    "`Proxy`",
    "The `ipMode` beside an IP.",
  ),
};

export const ignored = [
  define("name-length", anyText, "none", "Use `name`. A load balancer that v0 shortened is still found."),
  define(
    "cross-zone-load-balancing-enabled",
    anyText,
    "none",
    "Use `instances` to cover several subregions.",
  ),
  define("ssl-negotiation-policy", anyText, "none", "Remove it."),
  define("public-ip-id", anyText, "none", "Use `ip-id`."),
];

export function canonical(key: string): string {
  const name = key.slice(key.indexOf("/") + 1).toLowerCase();
  if (DOMAIN + name === AWS_GROUPS) return AWS_GROUPS;
  const suffix = /^(?:osc|aws)-load-balancer-(.*)/.exec(name)?.[1];
  return suffix === undefined ? key : PREFIX + suffix.replace("-s3-", "-oos-");
}

export const catalogue: Catalogue = {
  sections: [
    { title: "Fixed at creation", annotations: Object.values(placement) },
    { title: "Traffic", annotations: Object.values(traffic) },
    { title: "Health check", annotations: Object.values(health) },
    { title: "Access logs and connections", annotations: Object.values(attributes) },
    { title: "Status", annotations: Object.values(status) },
    { title: "Without effect", annotations: ignored },
  ],
  claims: /^service\.beta\.kubernetes\.io\/osc-|(osc|aws)-(lb|load)[^/]*$/i,
  canonical,
};
