// OUTSCALE's own checks: signing in, permissions, and the tags and subnets that placement relies on.
import { z } from "zod";
import { describeError } from "../../../shared/errors.ts";
import { plural, summarise } from "../../../shared/text.ts";
import type { Finding } from "../../cloud/inspector.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { isKind, OutscaleError } from "../api/errors.ts";
import { Cache } from "../reconcile/cache.ts";
import type { OutscaleContext } from "../context.ts";
import { exists, vmIdsOf } from "../node-vms.ts";
import { backendFinder } from "../plan/backends.ts";
import { candidateSubnets, discoverSubnet, isBlocker } from "../plan/placement.ts";
import { findMismatch } from "../plan/identity.ts";
import { chooseNodeGroups } from "../plan/node-rules.ts";
import { inCluster } from "../tags.ts";
import { observeAccount } from "./cleanup.ts";

/** Nothing has these names, so even a cloud that ignored DryRun would change nothing. */
const GROUP = { SecurityGroupId: "sg-00000000" };
const BALANCER = { LoadBalancerName: "k8s-doctor-dry-run-0000000000000" };
const LISTENERS = [{ LoadBalancerPort: 80, LoadBalancerProtocol: "TCP", BackendPort: 80 }];
const VMS = { ...BALANCER, BackendVmIds: ["i-00000000"] };

/** Every OAPI operation that the controller uses, with the least that a dry run of it needs. */
export const OAPI_PROBES = {
  ReadVms: {},
  ReadSubnets: {},
  ReadRouteTables: {},
  ReadPublicIps: {},
  ReadSecurityGroups: {},
  ReadLoadBalancers: {},
  CreateSecurityGroup: { SecurityGroupName: "k8s-doctor", Description: "Dry run", NetId: "vpc-00000000" },
  DeleteSecurityGroup: GROUP,
  CreateSecurityGroupRule: { ...GROUP, Flow: "Inbound" },
  DeleteSecurityGroupRule: { ...GROUP, Flow: "Inbound" },
  CreateTags: { ResourceIds: [GROUP.SecurityGroupId], Tags: [{ Key: "k8s-doctor", Value: "" }] },
  CreateLoadBalancer: { ...BALANCER, Listeners: LISTENERS, Subnets: ["subnet-00000000"] },
  UpdateLoadBalancer: BALANCER,
  DeleteLoadBalancer: BALANCER,
  CreateLoadBalancerListeners: { ...BALANCER, Listeners: LISTENERS },
  DeleteLoadBalancerListeners: { ...BALANCER, LoadBalancerPorts: [80] },
  RegisterVmsInLoadBalancer: VMS,
  DeregisterVmsInLoadBalancer: VMS,
};

const ok = (check: string, message: string): Finding => ({ check, severity: "ok", message });
const bad = (
  check: string,
  message: string,
  remedy: string,
  severity: Finding["severity"] = "error",
): Finding => ({ check, severity, message, remedy });

export async function doctor(
  outscale: OutscaleContext,
  cluster: ClusterState | undefined,
  signal: AbortSignal,
): Promise<Finding[]> {
  try {
    await outscale.reads.signIn(signal);
  } catch (error) {
    signal.throwIfAborted();
    const remedy = isKind(error, "denied")
      ? "Correct OSC_ACCESS_KEY, OSC_SECRET_KEY and OSC_REGION, or the profile"
      : "Check OSC_ENDPOINT_API, the proxy and the CA bundle";
    return [bad("sign-in", describeError(error), remedy)];
  }
  const findings = [
    ok("sign-in", "OUTSCALE accepts the access key"),
    ...(await checkPermissions(outscale, signal)),
  ];
  try {
    return [...findings, ...(await checkResources(outscale, cluster, signal))];
  } catch (error) {
    signal.throwIfAborted();
    return [...findings, bad("resources", describeError(error), "Fix that, and run doctor again")];
  }
}

async function checkPermissions(
  { transport, reads }: OutscaleContext,
  signal: AbortSignal,
): Promise<Finding[]> {
  const denied: string[] = [];
  const findings: Finding[] = [];
  for (const [operation, fields] of Object.entries(OAPI_PROBES)) {
    await transport
      .oapi({ operation, effect: "read", reply: z.unknown() }, { ...fields, DryRun: true }, signal)
      .catch((error: unknown) => {
        if (isKind(error, "denied")) denied.push(`api:${operation}`);
        // Any other refusal is about the made-up names, which the cloud looks at only once the call is allowed.
        else if (!(error instanceof OutscaleError) || isKind(error, "throttled", "unavailable")) throw error;
      });
  }
  await reads.backendPolicies(signal).catch((error: unknown) => {
    signal.throwIfAborted();
    if (isKind(error, "denied")) denied.push("elasticloadbalancing:DescribeLoadBalancers");
    else
      findings.push(
        bad("lbu-endpoint", describeError(error), "Check OSC_ENDPOINT_LBU, the proxy and the CA bundle"),
      );
  });
  if (denied.length > 0)
    return [
      ...findings,
      bad(
        "permissions",
        `The access policy denies ${denied.join(", ")}`,
        "Allow these actions in the user's policy",
      ),
    ];
  return [
    ...findings,
    ok("permissions", "Dry runs of all OAPI calls are allowed. The ELB-compatible writes have no dry run"),
  ];
}

async function checkResources(
  outscale: OutscaleContext,
  cluster: ClusterState | undefined,
  signal: AbortSignal,
): Promise<Finding[]> {
  const observation = await observeAccount(outscale, cluster ?? {}, new Cache(outscale), signal);
  const { identity } = observation;
  const snapshot = { ...observation.snapshot, routeTables: await outscale.reads.routeTables(signal) };
  const vmIds = vmIdsOf(cluster?.nodes ?? []);
  const tagged = snapshot.accountVms?.filter((vm) => inCluster(vm, [identity.clusterIds[0]])) ?? [];
  const vms = (cluster ? snapshot.vms : tagged).filter(exists);
  const mismatch =
    cluster && !outscale.policy.allowIdentityChange && findMismatch(cluster, snapshot, identity);
  const findings = [
    mismatch
      ? bad("cluster-id", mismatch.message, "Restart the controller as it says")
      : ok("cluster-id", `The cluster ID is ${summarise(identity.clusterIds)}, in ${identity.region}`),
  ];

  if (vmIds.length > 0 && vms.length === 0) {
    findings.push(
      bad(
        "vms",
        `None of the ${plural(vmIds.length, "Node")} is a VM of this account`,
        "Check the access key and OSC_REGION",
      ),
    );
  }
  const candidates = candidateSubnets(
    snapshot,
    identity,
    vms.map(({ netId }) => netId),
  );
  for (const internal of [false, true]) {
    const kind = internal ? "Internal" : "Public";
    const subnet = discoverSubnet(candidates, { internal, subregion: `${identity.region}a` }, snapshot);
    if (!isBlocker(subnet)) findings.push(ok("subnets", `${kind} load balancers go into ${subnet.id}`));
    else if ("problem" in subnet)
      findings.push(bad("subnets", `${kind} load balancers have no subnet`, subnet.problem, "warning"));
  }
  const pools = cluster
    ? backendFinder(cluster.nodes, snapshot, identity)({}).pools
    : vms.map((vm) => ({ ...vm, controlPlane: false, nodes: [vm.id] }));
  const { chosen } = chooseNodeGroups(
    pools,
    { role: "worker", source: "", clusterIds: identity.clusterIds },
    snapshot,
  );
  if (chosen.size > 0) {
    const ids = [...chosen.keys()].map(({ id }) => id);
    const count = vms.filter(({ groupIds }) => groupIds.some((id) => ids.includes(id))).length;
    findings.push(
      ok(
        "node-security-group",
        `Node ports are opened in ${ids.join(", ")}, which ${count} of ${plural(vms.length, "VM")} have`,
      ),
    );
  } else if (pools.length > 0) {
    findings.push(
      bad(
        "node-security-group",
        "The nodes have no security group",
        "Attach one with the tag OscK8sRole/worker",
      ),
    );
  }
  return findings;
}
