// Whole request bodies: for a new Service with each annotation, and for each edit of one that is served.
import { describe, expect, test } from "vitest";
import { catalogue } from "../../../controller/outscale/annotations/catalogue.ts";
import { annotationsOf, CERTIFICATE, nodeOf, UID } from "../../support/outscale/objects.ts";
import { newRig, warningsOf } from "../../support/outscale/rig.ts";

const BETA = "service.beta.kubernetes.io/";
const LB = { LoadBalancerName: "lb-foo" };
/** Stands for the ID of the group that the controller made. */
const OWN = "sg-own";
const CLUSTER = { Key: "OscK8sClusterID/foo", Value: "owned" };
const TAGS = [
  CLUSTER,
  { Key: "OscK8sService", Value: "svc-foo" },
  { Key: "OscK8sServiceNamespace", Value: "default" },
  { Key: "OscK8sServiceUID", Value: UID },
];

const listener = (port, nodePort, front = "TCP", back = "TCP", certificate = undefined) => ({
  LoadBalancerPort: port,
  LoadBalancerProtocol: front,
  BackendPort: nodePort,
  BackendProtocol: back,
  ServerCertificateId: certificate,
});
const rules = (verb, group, ports, sources) => [
  `${verb}SecurityGroupRule`,
  {
    SecurityGroupId: group,
    Flow: "Inbound",
    Rules: ports.map((port) => ({
      IpProtocol: "tcp",
      FromPortRange: port,
      ToPortRange: port,
      ...(sources[0].includes("/")
        ? { IpRanges: sources }
        : { SecurityGroupsMembers: sources.map((id) => ({ SecurityGroupId: id })) }),
    })),
  },
];
const check = (more = {}, name = LB) => [
  "UpdateLoadBalancer",
  {
    ...name,
    HealthCheck: {
      Protocol: "TCP",
      Port: 8080,
      CheckInterval: 10,
      Timeout: 5,
      HealthyThreshold: 2,
      UnhealthyThreshold: 3,
      ...more,
    },
  },
];
const attributes = (fields) => [
  "ModifyLoadBalancerAttributes",
  {
    ...LB,
    ...Object.fromEntries(
      Object.entries(fields).map(([key, value]) => [`LoadBalancerAttributes.${key}`, value]),
    ),
  },
];
const NEW_POLICY = [
  "CreateLoadBalancerPolicy",
  {
    ...LB,
    PolicyName: "k8s-proxyprotocol-enabled",
    PolicyTypeName: "ProxyProtocolPolicyType",
    "PolicyAttributes.member.1.AttributeName": "ProxyProtocol",
    "PolicyAttributes.member.1.AttributeValue": "true",
  },
];
const proxy = (port, on) => [
  "SetLoadBalancerPoliciesForBackendServer",
  {
    ...LB,
    InstancePort: String(port),
    ...(on ? { "PolicyNames.member.1": "k8s-proxyprotocol-enabled" } : { PolicyNames: "" }),
  },
];
const addListeners = (...Listeners) => ["CreateLoadBalancerListeners", { ...LB, Listeners }];
const dropListeners = (...LoadBalancerPorts) => ["DeleteLoadBalancerListeners", { ...LB, LoadBalancerPorts }];
const members = (verb, BackendVmIds, name = LB) => [`${verb}VmsInLoadBalancer`, { ...name, BackendVmIds }];
const ownGroup = (name) => [
  [
    "CreateSecurityGroup",
    {
      SecurityGroupName: `k8s-elb-${name}`,
      Description: `Security group for Kubernetes service svc-foo (${UID})`,
      NetId: "net-foo",
    },
  ],
  ["CreateTags", { ResourceIds: [OWN], Tags: [CLUSTER] }],
];
const create = (more = {}) => [
  "CreateLoadBalancer",
  {
    ...LB,
    Subnets: ["subnet-service"],
    SecurityGroups: [OWN],
    Listeners: [listener(80, 8080)],
    Tags: TAGS,
    ...more,
  },
];

/** All that a new Service sends. The arguments are how it differs from one with no annotation but its name. */
function creation({
  name = "lb-foo",
  body = {},
  group = OWN,
  ports = [80],
  ranges = ["0.0.0.0/0"],
  nodeGroup = "sg-worker",
  nodePorts = [8080],
  policies = [],
  health = {},
  tuning = [],
  vmIds = ["i-edge", "i-foo"],
} = {}) {
  const named = { LoadBalancerName: name };
  return [
    ...(group === OWN ? ownGroup(name) : []),
    create({ ...named, ...body }),
    rules("Create", group, ports, ranges),
    rules("Create", nodeGroup, nodePorts, [group]),
    ...policies,
    check(health, named),
    ...tuning,
    members("Register", vmIds, named),
  ];
}

async function setUp(options = {}) {
  const rig = await newRig(options);
  const { account } = rig;
  const edge = account.addVm({ id: "i-edge", groups: ["sg-worker", "sg-node", "sg-edge"] });
  rig.setNodes([nodeOf(rig.vm), nodeOf(edge, { labels: { pool: "edge" } })]);
  rig.vm.SecurityGroups.push({ SecurityGroupId: "sg-edge" });
  account.addGroup("sg-edge", { tags: { "OscK8sRole/edge": "" } });
  for (const id of ["sg-a", "sg-b"]) account.addGroup(id);
  account.addSubnet("subnet-west", {
    subregion: "eu-west-2b",
    tags: { ...account.clusterTag, "OscK8sRole/service": "" },
  });
  account.addPublicIp("192.0.2.1", { id: "eipalloc-1" });
  account.addPublicIp("192.0.2.2", { pool: "blue" });
  const requests = () => JSON.parse(JSON.stringify(rig.newRequests()).replace(/sg-1000\w+/g, OWN));
  return { ...rig, requests };
}

const TLS = { "ssl-cert": CERTIFICATE };
const TWO_PORTS = { ports: { 80: 8080, 443: 8443 } };
const LOG = { "access-log-enabled": "true", "access-log-oos-bucket-name": "logs" };
const LOGGED = { "AccessLog.Enabled": "true", "AccessLog.S3BucketName": "logs" };
const only = (...fields) => ({ body: { Listeners: [listener(80, 8080, ...fields)] } });

/** Annotations, spec, and the differences in what is sent. */
const NEW = [
  [{}, {}, {}],
  [{ name: undefined }, {}, { name: "5dbb147b38784d10bf2d96b2b463b8eb" }],
  [{ name: `-${"a".repeat(30)}-b` }, {}, { name: "a".repeat(30) }],
  [
    { internal: "true" },
    {},
    { body: { LoadBalancerType: "internal", Subnets: ["subnet-service.internal"] } },
  ],
  [{ subregions: "eu-west-2b" }, {}, { body: { Subnets: ["subnet-west"] } }],
  [{ "subnet-id": "subnet-nodes" }, {}, { body: { Subnets: ["subnet-nodes"] } }],
  [{ "ip-id": "192.0.2.1" }, {}, { body: { PublicIp: "192.0.2.1" } }],
  [{ "ip-id": "eipalloc-1", "ip-pool": "blue" }, {}, { body: { PublicIp: "192.0.2.1" } }],
  [{ "ip-pool": "blue" }, {}, { body: { PublicIp: "192.0.2.2" } }],
  [{ "security-group": "sg-a,sg-b" }, {}, { group: "sg-a", body: { SecurityGroups: ["sg-a", "sg-b"] } }],
  [
    { [`${BETA}aws-load-balancer-security-groups`]: "sg-b" },
    {},
    { group: "sg-b", body: { SecurityGroups: ["sg-b"] } },
  ],
  [{ "extra-security-groups": "sg-a" }, {}, { body: { SecurityGroups: [OWN, "sg-a"] } }],
  [
    { "additional-resource-tags": "team=web,OscK8sService=x" },
    {},
    { body: { Tags: [...TAGS, { Key: "team", Value: "web" }] } },
  ],
  [
    { [`${BETA}load-balancer-source-ranges`]: "203.0.113.0/24,10.0.0.0/8" },
    {},
    { ranges: ["10.0.0.0/8", "203.0.113.0/24"] },
  ],
  [{}, { loadBalancerSourceRanges: ["192.0.2.0/24"] }, { ranges: ["192.0.2.0/24"] }],
  [{ "target-role": "edge" }, {}, { nodeGroup: "sg-edge" }],
  [{ "target-node-labels": "pool=edge" }, {}, { vmIds: ["i-edge"] }],
  [{ "backend-protocol": "http" }, {}, only("HTTP", "HTTP")],
  [{ "backend-protocol": "https" }, {}, only("TCP", "HTTPS")],
  [TLS, {}, only("SSL", "TCP", CERTIFICATE)],
  [{ ...TLS, "backend-protocol": "http" }, {}, only("HTTPS", "HTTP", CERTIFICATE)],
  [
    { ...TLS, "ssl-ports": "443" },
    TWO_PORTS,
    {
      ports: [80, 443],
      nodePorts: [8080, 8443],
      body: { Listeners: [listener(80, 8080), listener(443, 8443, "SSL", "TCP", CERTIFICATE)] },
    },
  ],
  [{ "proxy-protocol": "*" }, {}, { policies: [NEW_POLICY, proxy(8080, true)] }],
  [{ "healthcheck-interval": "30" }, {}, { health: { CheckInterval: 30 } }],
  [{ "healthcheck-timeout": "10" }, {}, { health: { Timeout: 10 } }],
  [{ "healthcheck-healthy-threshold": "4" }, {}, { health: { HealthyThreshold: 4 } }],
  [{ "healthcheck-unhealthy-threshold": "9" }, {}, { health: { UnhealthyThreshold: 9 } }],
  [{ "healthcheck-port": "9000" }, {}, { nodePorts: [8080, 9000], health: { Port: 9000 } }],
  [
    { "healthcheck-port": "8080", "healthcheck-protocol": "ssl", "healthcheck-path": "/ok" },
    {},
    { health: { Protocol: "SSL" } },
  ],
  [
    { "healthcheck-port": "8080", "healthcheck-path": "/ok" },
    {},
    { health: { Protocol: "HTTP", Path: "/ok" } },
  ],
  [
    {},
    { externalTrafficPolicy: "Local", healthCheckNodePort: 31000 },
    { nodePorts: [8080, 31000], health: { Protocol: "HTTP", Port: 31000, Path: "/healthz" } },
  ],
  [LOG, {}, { tuning: [attributes(LOGGED)] }],
  [
    { ...LOG, "access-log-emit-interval": "5", "access-log-oos-bucket-prefix": "web" },
    {},
    { tuning: [attributes({ ...LOGGED, "AccessLog.EmitInterval": "5", "AccessLog.S3BucketPrefix": "web" })] },
  ],
  [
    { "connection-draining-enabled": "true", "connection-draining-timeout": "30" },
    {},
    {
      tuning: [
        attributes({
          "ConnectionDraining.Enabled": "true",
          "ConnectionDraining.Timeout": "30",
          "ConnectionSettings.IdleTimeout": "60",
        }),
      ],
    },
  ],
  [
    { "connection-idle-timeout": "300" },
    {},
    {
      tuning: [
        attributes({ "ConnectionDraining.Enabled": "false", "ConnectionSettings.IdleTimeout": "300" }),
      ],
    },
  ],
  [{ "ingress-address": "both", "ingress-ipmode": "VIP" }, {}, {}],
];

/** These are served, with a Warning that has the words. */
const DOUBTFUL = [
  [{ subregions: "eu-west-2-b" }, "is read as eu-west-2b", { body: { Subnets: ["subnet-west"] } }],
  [{ subregions: "paris" }, "bad value", {}],
  [{ "proxy-protocol": "false" }, "not a node port", {}],
  [{ "healthcheck-path": "healthz" }, "no effect without", {}],
  [
    { "healthcheck-port": "8080", "healthcheck-path": "ok" },
    "is read as /ok",
    { health: { Protocol: "HTTP", Path: "/ok" } },
  ],
  [{ type: "VIP" }, "is not known", {}],
  [{ external: "true" }, "is not known", {}],
  [{ "source-range": "0.0.0.0/0" }, "is not known", {}],
  [{ "name-length": "12" }, "has no effect", {}],
  [{ "cross-zone-load-balancing-enabled": "true" }, "has no effect", {}],
  [{ "ssl-negotiation-policy": "x" }, "has no effect", {}],
  [{ "public-ip-id": "eipalloc-1" }, "has no effect", {}],
];

describe("a new Service", () => {
  test.each(NEW)("with %j and %j", async (annotations, spec, differences) => {
    const rig = await setUp();
    const verdict = await rig.serve({ annotations, ...spec });
    expect(rig.requests()).toEqual(creation(differences));
    expect(verdict).toEqual({
      state: "ready",
      ingress: [expect.anything()],
      notices: [],
      overexposed: false,
    });
  });

  test.each(DOUBTFUL)("with %j is served with a Warning", async (annotations, words, differences) => {
    const rig = await setUp();
    expect(warningsOf(await rig.serve({ annotations }))).toContain(words);
    expect(rig.requests()).toEqual(creation(differences));
  });

  test("with two instances, as in OUTSCALE's own example", async () => {
    const rig = await setUp();
    await rig.serve({
      annotations: { instances: "2", name: "multi-a,multi-b", subregions: "eu-west-2-a,eu-west-2-b" },
    });
    const [a, b] = ["multi-a", "multi-b"].map((LoadBalancerName) => ({ LoadBalancerName }));
    expect(rig.requests()).toEqual([
      ...ownGroup("multi-a"),
      create(a),
      create({ ...b, Subnets: ["subnet-west"] }),
      rules("Create", OWN, [80], ["0.0.0.0/0"]),
      rules("Create", "sg-worker", [8080], [OWN]),
      ...[a, b].flatMap((name) => [check({}, name), members("Register", ["i-edge", "i-foo"], name)]),
    ]);
  });

  test("has a row above for every annotation", () => {
    const tried = [...NEW, ...DOUBTFUL, [{ instances: "2" }]].flatMap(([given]) =>
      Object.keys(annotationsOf(given)),
    );
    const all = catalogue.sections.flatMap(({ annotations }) => annotations.map(({ key }) => key));
    expect(all.filter((key) => !tried.includes(key))).toEqual([]);
  });
});

const from = (...loadBalancerSourceRanges) => ({ loadBalancerSourceRanges });
const [A, B, ALL] = ["192.0.2.0/24", "198.51.100.0/24", "0.0.0.0/0"];
const PROXIED = { annotations: { "proxy-protocol": "*" } };
const USERS = { annotations: { "security-group": "sg-a" } };
const MARK = [
  "CreateTags",
  { ResourceIds: [OWN], Tags: [CLUSTER, TAGS[3], { Key: "OscK8sToDelete", Value: "" }] },
];
const DELETION = [members("Deregister", ["i-edge", "i-foo"]), ["DeleteLoadBalancer", LB]];

test.each([
  ["narrowing", {}, from(A), [rules("Create", OWN, [80], [A]), rules("Delete", OWN, [80], [ALL])]],
  ["widening", from(A), {}, [rules("Create", OWN, [80], [ALL]), rules("Delete", OWN, [80], [A])]],
  ["dropping a range", from(A, B), from(B), [rules("Delete", OWN, [80], [A])]],
  [
    "adding a port while narrowing",
    {},
    { ...TWO_PORTS, ...from(A) },
    [
      rules("Create", OWN, [80], [A]),
      rules("Delete", OWN, [80], [ALL]),
      addListeners(listener(443, 8443)),
      rules("Create", OWN, [443], [A]),
      rules("Create", "sg-worker", [8443], [OWN]),
    ],
  ],
  [
    "dropping a port",
    TWO_PORTS,
    {},
    [rules("Delete", OWN, [443], [ALL]), rules("Delete", "sg-worker", [8443], [OWN]), dropListeners(443)],
  ],
  [
    "dropping a port from a user's group",
    { ...USERS, ...TWO_PORTS },
    USERS,
    [
      rules("Delete", "sg-a", [443], [ALL]),
      rules("Delete", "sg-worker", [8443], ["sg-a"]),
      dropListeners(443),
    ],
  ],
  [
    "moving a node port that has the proxy protocol",
    PROXIED,
    { ...PROXIED, ports: { 80: 9090 } },
    [
      rules("Delete", "sg-worker", [8080], [OWN]),
      proxy(8080, false),
      dropListeners(80),
      addListeners(listener(80, 9090)),
      rules("Create", "sg-worker", [9090], [OWN]),
      proxy(9090, true),
      check({ Port: 9090 }),
    ],
  ],
  [
    "changing the protocol of a port that has the proxy protocol",
    PROXIED,
    { annotations: { ...PROXIED.annotations, ...TLS } },
    [dropListeners(80), addListeners(listener(80, 8080, "SSL", "TCP", CERTIFICATE))],
  ],
  [
    "switching the proxy protocol off",
    PROXIED,
    { annotations: { "proxy-protocol": "false" } },
    [proxy(8080, false)],
  ],
  [
    "extending the proxy protocol",
    { ...TWO_PORTS, annotations: { "proxy-protocol": "8080" } },
    { ...TWO_PORTS, ...PROXIED },
    [proxy(8443, true)],
  ],
  [
    "changing the certificate",
    { annotations: TLS },
    { annotations: { "ssl-cert": `${CERTIFICATE}2` } },
    [["UpdateLoadBalancer", { ...LB, LoadBalancerPort: 80, ServerCertificateId: `${CERTIFICATE}2` }]],
  ],
  ["dropping a check's timing", { annotations: { "healthcheck-interval": "30" } }, {}, [check()]],
  ["dropping the access log", { annotations: LOG }, {}, [attributes({ "AccessLog.Enabled": "false" })]],
  [
    "choosing nodes",
    {},
    { annotations: { "target-node-labels": "pool=edge" } },
    [members("Deregister", ["i-foo"])],
  ],
  [
    "changing the role",
    {},
    { annotations: { "target-role": "edge" } },
    [rules("Create", "sg-edge", [8080], [OWN]), rules("Delete", "sg-worker", [8080], [OWN])],
  ],
  [
    "deletion",
    {},
    { deleting: true },
    [
      MARK,
      ...DELETION,
      rules("Delete", "sg-worker", [8080], [OWN]),
      ["DeleteSecurityGroup", { SecurityGroupId: OWN }],
    ],
  ],
  [
    "deletion with a user's group",
    USERS,
    { ...USERS, deleting: true },
    [rules("Delete", "sg-worker", [8080], ["sg-a"]), ...DELETION],
  ],
])("%s sends exactly what it takes", async (_, before, after, expected) => {
  const rig = await setUp();
  await rig.serve(before);
  rig.requests();
  expect((await rig.apply(after)).state).toBe(after.deleting ? "released" : "ready");
  expect(rig.requests()).toEqual(expected);
  expect(rig.cloud.calls.filter(({ status }) => status !== 200)).toEqual([]);
});

test.each([
  [{ "subnet-id": "subnet-none" }, "Subnet subnet-none, which annotation"],
  [{ "subnet-id": "subnet-far", "security-group": "sg-a" }, "is in net-far, but"],
  [{ "security-group": "sg-none" }, "sg-none, which an annotation names, does not exist"],
  [{ "extra-security-groups": "sg-none" }, "sg-none, which an annotation names"],
  [{ "ip-id": "eipalloc-none" }, "ip-id names, does not exist"],
  [{ "ip-id": "eipalloc-used" }, "is in use"],
  [{ "ip-pool": "red" }, 'None of the 1 public IPs of pool "red"'],
])("%j fails before anything is sent", async (annotations, words) => {
  const rig = await setUp();
  rig.account.addSubnet("subnet-far", { net: "net-far" });
  rig.account.addPublicIp("192.0.2.3", { id: "eipalloc-used", pool: "red", linked: true });
  expect(await rig.apply({ annotations })).toMatchObject({
    state: "failed",
    message: expect.stringContaining(words),
  });
  expect(rig.requests()).toEqual([]);
});

test("plan describes each write", async () => {
  const rig = await setUp();
  const describeAll = async () =>
    (await rig.plan()).changes.map(({ action, kind, name, id, details }) => [
      `${action} ${kind} ${name} ${id}`,
      ...details,
    ]);
  const annotations = {
    ...TLS,
    ...LOG,
    "proxy-protocol": "*",
    "ip-id": "192.0.2.1",
    "extra-security-groups": "sg-a",
  };
  rig.put({ annotations });
  expect(await describeAll()).toEqual([
    [
      "create security group k8s-elb-lb-foo k8s-elb-lb-foo",
      "+ in net-foo",
      "+ tag OscK8sClusterID/foo=owned",
      "+ rule tcp 80 from 0.0.0.0/0",
    ],
    [
      "create load balancer lb-foo lb-foo",
      "+ public in subnet-service at 192.0.2.1",
      "+ security groups k8s-elb-lb-foo, sg-a",
      `+ listener SSL 80 -> TCP 8080 with ${CERTIFICATE}`,
      "+ proxy protocol policy",
      "~ policies of node port 8080: k8s-proxyprotocol-enabled",
      "~ health check TCP 8080 every 10 s, timeout 5 s, healthy after 2, unhealthy after 3",
      "~ AccessLog.Enabled=true",
      "~ AccessLog.S3BucketName=logs",
      "+ backends i-edge, i-foo",
    ],
    ["update security group sg-worker sg-worker", "+ rule tcp 8080 from k8s-elb-lb-foo"],
  ]);

  await rig.serve({ annotations, ...TWO_PORTS });
  await rig.restart();
  const id = rig.account.group("k8s-elb-lb-foo").SecurityGroupId;
  rig.account.addRule(id, ALL, 1, 1000);
  rig.account.addRule(id, ALL, -1, -1, "-1");
  rig.put({
    annotations: { ...annotations, "ssl-cert": `${CERTIFICATE}2`, "target-node-labels": "pool=edge" },
  });
  expect(await describeAll()).toEqual([
    [
      `update security group k8s-elb-lb-foo ${id}`,
      "- rule tcp 443 from 0.0.0.0/0",
      "- rule tcp 1-1000 from 0.0.0.0/0",
      "- rule everything from 0.0.0.0/0",
    ],
    ["update security group sg-worker sg-worker", `- rule tcp 8443 from ${id}`],
    [
      "update load balancer lb-foo lb-foo",
      "- backends i-foo",
      "~ policies of node port 8443: none",
      `- listener SSL 443 -> TCP 8443 with ${CERTIFICATE}`,
      `~ certificate of port 80: ${CERTIFICATE}2`,
    ],
  ]);

  rig.put({ annotations, deleting: true });
  expect((await describeAll()).slice(0, 2)).toEqual([
    [`delete security group k8s-elb-lb-foo ${id}`],
    ["delete load balancer lb-foo lb-foo"],
  ]);
});
