// The planner's input as plain data, for guards that the simulator would take long to reach, or never.
import { tcp } from "../../../controller/outscale/plan/rules.ts";
import { makeNode, makeService, UID } from "../../support/outscale/objects.ts";

export const FOO = { "OscK8sClusterID/foo": "owned" };
export const NAMED = { ...FOO, OscK8sService: "svc-foo" };
export const OURS = { ...NAMED, OscK8sServiceUID: UID };
export const NOW = Date.UTC(2030, 0, 1);
export const ALL = "0.0.0.0/0";

export const vm = (id, more = {}) => ({
  id,
  state: "running",
  netId: "net",
  subnetId: "subnet",
  privateDnsName: id,
  groupIds: ["sg-worker"],
  tags: FOO,
  ...more,
});
export const node = (id, more = {}) => makeNode(id, `aws:///eu-west-2a/${id}`, more);
export const group = (id, more = {}) => ({
  id,
  name: id,
  description: "",
  netId: "net",
  rules: [],
  tags: {},
  ...more,
});
export const listener = (port, backendPort = 8000 + port, more = {}) => ({
  port,
  backendPort,
  protocol: "TCP",
  backendProtocol: "TCP",
  certificate: "",
  ...more,
});
export const CHECK = {
  protocol: "TCP",
  port: 8080,
  path: "",
  interval: 10,
  timeout: 5,
  healthyThreshold: 2,
  unhealthyThreshold: 3,
};

/** By default, these are what `service()` is served by. */
export const balancer = (more = {}, name = more.name ?? "lb-foo") => ({
  ...{ name, internal: false, state: "active", deleting: false, dnsName: `${name}.test` },
  ...{ publicIp: "203.0.113.1", privateIp: "", netId: "net", subnetIds: ["subnet"], groupIds: ["sg-foo"] },
  ...{ listeners: [listener(80)], healthCheck: CHECK, vmIds: ["i-00000001"], tags: OURS, ...more },
});
export const ownGroup = (more = {}) =>
  group("sg-foo", { name: "k8s-elb-lb-foo", rules: [tcp(80, ALL)], tags: FOO, ...more });
export const workers = (more = {}) =>
  group("sg-worker", { rules: [tcp(8080, "sg-foo")], tags: { ...FOO, "OscK8sRole/worker": "" }, ...more });
export const service = ({ annotations, ...more } = {}) =>
  makeService({ annotations: { name: "lb-foo", ...annotations }, ...more });

export const NODES = [node("i-00000001")];

export function observed({
  loadBalancers = [balancer()],
  groups = [ownGroup(), workers()],
  vms = [vm("i-00000001")],
  strangers = [],
  clusterIds = ["foo"],
  retainAddressesMs = 0,
  ...more
} = {}) {
  const lookups = [
    "attributes",
    "addresses",
    "refusedVms",
    "owners",
    "refusedListeners",
    "badVmIds",
    "backendPolicies",
  ];
  return {
    identity: { clusterIds, region: "eu-west-2", netId: "net" },
    policy: { extraTags: {}, retainAddressesMs, allowIdentityChange: false },
    snapshot: {
      ...Object.fromEntries(lookups.map((name) => [name, new Map()])),
      loadBalancers: new Map(loadBalancers.map((item) => [item.name, item])),
      groups: new Map(groups.map((item) => [item.id, item])),
      ...{ vms, accountVms: [...vms, ...strangers], publicIps: [], unreadable: {}, takenAt: NOW },
      subnets: [{ id: "subnet", netId: "net", subregion: "eu-west-2a", range: "10.0.0.0/24", tags: FOO }],
      ...more,
    },
  };
}

/** Such as "close DeleteSecurityGroupRule sg-foo 80 0.0.0.0/0". */
export const lineOf = ({ role, call, group: id, loadBalancer, rules = [] }) =>
  [role, call, id, loadBalancer, ...rules.map(({ from, source }) => `${from} ${source}`)]
    .filter(Boolean)
    .join(" ");
