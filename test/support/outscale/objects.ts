// Services, Nodes and existing load balancers for the tests that need no API server.
import { toNode } from "../../../controller/cluster/node.ts";
import { FINALIZER, toService } from "../../../controller/cluster/service.ts";
import { toTags } from "./simulator/account.ts";
import type { Cloud } from "./simulator/cloud.ts";

export const UID = "5dbb147b-3878-4d10-bf2d-96b2b463b8eb";
export const CERTIFICATE = "orn:ows:idauth::012345678910:server-certificate/foo";

/** A key with no "/" is the part after "osc-load-balancer-". */
export const annotationsOf = (annotations: object) =>
  Object.fromEntries(
    Object.entries(annotations)
      .filter(([, value]) => value !== undefined)
      .map(([key, value]) => [
        key.includes("/") ? key : `service.beta.kubernetes.io/osc-load-balancer-${key}`,
        value,
      ]),
  );

/** `ports` maps each port to its node port. Other fields go into the spec. */
export function makeService({
  name = "svc-foo",
  namespace = "default",
  uid = UID,
  annotations = {},
  ports = { 80: 8080 } as object,
  ingress = [],
  deleting = false,
  finalizer = true,
  conditions = [],
  ...spec
} = {}) {
  return toService({
    metadata: {
      name,
      namespace,
      uid,
      annotations: annotationsOf(annotations),
      finalizers: finalizer ? [FINALIZER] : [],
      deletionTimestamp: deleting ? new Date() : undefined,
    },
    spec: {
      type: "LoadBalancer",
      ports: Object.entries(ports).map(([port, nodePort]) => ({
        name: `p${port}`,
        port: Number(port),
        nodePort,
        protocol: spec.protocol,
      })),
      ...spec,
    },
    status: { loadBalancer: { ingress }, conditions },
  });
}

export const makeNode = (name: string, providerID?: string, { labels = {}, taints = [] } = {}) =>
  toNode({ metadata: { name, uid: name, labels }, spec: { providerID, taints } });

export const nodeOf = (vm, more = {}) => makeNode(vm.PrivateDnsName, `aws:///eu-west-2a/${vm.VmId}`, more);

/** What the Go provider's v1 leaves for a Service on port 80 with node port 8080. */
export function addGoBalancer(
  { account, oapi }: Cloud,
  {
    name = "lb-foo",
    group = "sg-foo",
    nodePort = 8080,
    nodeGroup = "sg-worker",
    internal = false,
    vmIds = ["i-foo"],
    tags = { ...account.clusterTag, OscK8sService: "svc-foo" } as object,
  } = {},
) {
  const description = `Security group for Kubernetes service ${tags.OscK8sService}`;
  account.addGroup(group, { name: `k8s-elb-${name}`, description, tags: account.clusterTag });
  account.addRule(group, "0.0.0.0/0", 80);
  if (nodeGroup) account.addRule(nodeGroup, group, nodePort);
  oapi.CreateLoadBalancer({
    LoadBalancerName: name,
    LoadBalancerType: internal ? "internal" : undefined,
    Subnets: [internal ? "subnet-service.internal" : "subnet-service"],
    SecurityGroups: [group],
    Listeners: [
      { LoadBalancerPort: 80, LoadBalancerProtocol: "TCP", BackendPort: nodePort, BackendProtocol: "TCP" },
    ],
    Tags: toTags(tags),
  });
  return Object.assign(account.balancer(name), {
    BackendVmIds: vmIds,
    HealthCheck: {
      Protocol: "TCP",
      Port: nodePort,
      CheckInterval: 10,
      Timeout: 5,
      HealthyThreshold: 2,
      UnhealthyThreshold: 3,
    },
  });
}

/** What v0 leaves: other tags and timings, an ICMP rule, and one node rule, which cites the last of `groups`. */
export function addV0Balancer(
  cloud: Cloud,
  { name = "lb-foo", groups = ["sg-foo"], service = "default/svc-foo", ...more } = {},
) {
  const { account } = cloud;
  const tags = { ...account.clusterTag, "kubernetes.io/service-name": service };
  const balancer = addGoBalancer(cloud, { name, tags, nodeGroup: "", ...more });
  account.group("sg-foo").Description = `Security group for Kubernetes ELB ${name} (${service})`;
  for (const id of groups.filter((item) => !account.group(item))) account.addGroup(id);
  account.group("sg-foo").InboundRules = [];
  account.addRule(groups[0], "0.0.0.0/0", 80);
  account.addRule(groups[0], "0.0.0.0/0", 3, 4, "icmp");
  account.addRule("sg-node", groups.at(-1), -1, -1, "-1");
  balancer.HealthCheck.UnhealthyThreshold = 6;
  return Object.assign(balancer, { SecurityGroups: groups });
}

/** Such as "HTTPS 443 HTTP 8080 certificate". */
export const listenersOf = ({ Listeners }) =>
  Listeners.map((l) =>
    [
      l.LoadBalancerProtocol,
      l.LoadBalancerPort,
      l.BackendProtocol,
      l.BackendPort,
      l.ServerCertificateId?.split("/")[1],
    ]
      .filter(Boolean)
      .join(" "),
  ).sort();
