// The path from a client to a node, wanted beside actual.
import { summarise } from "../../shared/text.ts";
import type { Node } from "../cluster/node.ts";
import { NOT_YET_WRITTEN, type PathStep } from "../cloud/inspector.ts";
import { isRange, PROXY_POLICY, type LoadBalancer, type Listener, type Vm } from "./api/resources.ts";
import { exists, indexVms } from "./node-vms.ts";
import { planAttributes, sameCheck } from "./plan/load-balancer.ts";
import type { ServicePlan, Serving } from "./plan/context.ts";
import { describeCheck, describeListener } from "./plan/describe.ts";
import type { Plan } from "./plan/plan.ts";
import { admitsLoadBalancer } from "./plan/node-rules.ts";
import { backendPortsOf, insideOf, opens } from "./plan/rules.ts";
import type { Snapshot } from "./plan/snapshot.ts";

type ServedPlan = ServicePlan & Serving;

function compare(
  label: string,
  wanted: string,
  actual: string | undefined,
  ok = wanted === actual,
): PathStep {
  return {
    label,
    state: ok ? "ok" : "broken",
    wanted,
    actual: actual ?? "missing",
    ...(!ok && { remedy: NOT_YET_WRITTEN }),
  };
}

export function explainService(plan: ServicePlan, snapshot: Snapshot): PathStep {
  const { model, verdict, serving } = plan;
  const { service, settings, instances } = model;
  const label = `Service ${service.key}`;
  if (service.spec.intent === "release") {
    const left = [...model.loadBalancers, ...model.groups].map(({ name }) => name);
    return {
      label,
      state: "note",
      wanted: "nothing, as it is being removed",
      actual: summarise(left) || "nothing",
    };
  }
  const stop: PathStep[] =
    verdict.state === "held" || verdict.state === "failed"
      ? [{ label: "Settings", state: "broken", actual: verdict.state, remedy: verdict.message }]
      : [];
  const loadBalancers = settings.names.map((name, index): PathStep => {
    const loadBalancer = instances[index];
    if (serving)
      return loadBalancer
        ? explainLoadBalancer(loadBalancer, { ...plan, ...serving }, snapshot)
        : compare(`Load balancer ${name}`, "present", undefined);
    return {
      label: `Load balancer ${loadBalancer?.name ?? name}`,
      state: "note",
      actual: loadBalancer ? `${addressOf(loadBalancer)}, left as it is` : "not created",
    };
  });
  const notices = verdict.notices
    .filter(({ message }) => !stop[0]?.remedy?.includes(message))
    .map(({ reason, message }): PathStep => ({ label: reason, state: "note", actual: message }));
  return { label, state: "ok", children: [...stop, ...notices, ...loadBalancers] };
}

function addressOf({ internal, dnsName, publicIp }: LoadBalancer): string {
  return `${internal ? "internal" : "public"}, ${[dnsName, publicIp].filter(Boolean).join(" at ") || "no address yet"}`;
}

function explainLoadBalancer(loadBalancer: LoadBalancer, plan: ServedPlan, snapshot: Snapshot): PathStep {
  const settings = plan.desired;
  const { name, listeners, healthCheck, subnetIds } = loadBalancer;
  const unwanted = listeners.filter(({ port }) => !settings.listeners.some((other) => other.port === port));
  const attributes = snapshot.attributes.get(name) ?? {};
  const staleAttributes = planAttributes(name, attributes, settings.attributes).length > 0;
  const show = (values: typeof attributes) =>
    Object.keys(settings.attributes)
      .map((key) => `${key}=${values[key] ?? ""}`)
      .join(", ");
  return {
    label: `Load balancer ${name}`,
    state: loadBalancer.dnsName ? "ok" : "broken",
    actual: `${addressOf(loadBalancer)}, in ${subnetIds.join(", ")}`,
    ...(!loadBalancer.dnsName && { remedy: "Wait for OUTSCALE to finish creating it" }),
    children: [
      ...settings.listeners.map((listener) => explainListener(listener, loadBalancer, plan, snapshot)),
      ...unwanted.map((listener) => compare(`Listener ${listener.port}`, "none", describeListener(listener))),
      ...(staleAttributes ? [compare("Attributes", show(settings.attributes), show(attributes))] : []),
      {
        ...compare(
          "Health check",
          describeCheck(settings.healthCheck),
          healthCheck && describeCheck(healthCheck),
          sameCheck(healthCheck, settings.healthCheck),
        ),
        children: explainMembers(loadBalancer, plan, snapshot),
      },
    ],
  };
}

function explainListener(
  wanted: Listener,
  loadBalancer: LoadBalancer,
  { desired: settings, group, writes }: ServedPlan,
  snapshot: Snapshot,
): PathStep {
  const actual = loadBalancer.listeners.find(({ port }) => port === wanted.port);
  const proxied = snapshot.backendPolicies
    ?.get(loadBalancer.name)
    ?.get(wanted.backendPort)
    ?.includes(PROXY_POLICY);
  const describe = (listener: Listener, proxy = false) =>
    describeListener(listener) + (proxy ? ", proxy protocol" : "");
  const admitted = (id: string) =>
    (snapshot.groups.get(id)?.rules ?? [])
      .filter((rule) => isRange(rule.source) && opens(rule, wanted.port))
      .map(({ source }) => source);

  const rules = loadBalancer.groupIds.flatMap((id): PathStep[] => {
    const label = `Security group ${id}, port ${wanted.port}`;
    const sources = admitted(id);
    if (id !== group?.id)
      return sources.length > 0
        ? [{ label, state: "note", actual: `also admits ${summarise(sources)}` }]
        : [];
    const exact =
      sources.every(insideOf(settings.sourceRanges)) && settings.sourceRanges.every(insideOf(sources));
    const link = compare(
      label,
      summarise(settings.sourceRanges) || "nobody",
      summarise(sources) || "nobody",
      exact,
    );
    const planned = writes.some((write) => "group" in write && write.group === id);
    return [
      exact || planned
        ? link
        : {
            ...link,
            remedy:
              "The rule is not this Service's alone. Narrow it, or give the Service its own security group",
          },
    ];
  });
  return {
    ...compare(
      `Listener ${wanted.port}`,
      describe(wanted, settings.proxyPorts.includes(wanted.backendPort)),
      actual && describe(actual, proxied),
    ),
    children: rules,
  };
}

function explainMembers(loadBalancer: LoadBalancer, plan: ServedPlan, snapshot: Snapshot): PathStep[] {
  const { vms, vmIds, excluded } = plan.backends;
  return [
    ...(vms.size === 0 && excluded.length === 0
      ? [{ label: "Nodes", state: "broken", actual: "none", remedy: "Add a worker node" } as const]
      : []),
    ...[...vms].map(([node, vm]) =>
      explainMember(`Node ${node} (${vm.id})`, vm, loadBalancer, plan, snapshot),
    ),
    ...excluded.map(({ node }) => explainExclusion(`Node ${node}`, node, plan)),
    ...loadBalancer.vmIds
      .filter((id) => !vmIds.has(id))
      .map((id) => compare(`VM ${id}`, "not a backend", "a backend")),
  ];
}

function explainMember(
  label: string,
  vm: Vm,
  loadBalancer: LoadBalancer,
  plan: Serving,
  snapshot: Snapshot,
): PathStep {
  const ports = backendPortsOf(plan.desired);
  const closed = ports.filter((port) => !admitsLoadBalancer(vm, port, loadBalancer, snapshot));
  const wanted = `a backend, open on ${ports.join(", ")}`;
  if (!loadBalancer.vmIds.includes(vm.id)) return compare(label, wanted, "not a backend");
  const link = compare(
    label,
    wanted,
    closed.length > 0 ? `a backend, closed on ${closed.join(", ")}` : wanted,
  );
  const groupId = plan.nodeGroups[0]?.id;
  if (closed.length === 0 || plan.nodeGroups.some(({ id }) => vm.groupIds.includes(id))) return link;
  // Control plane nodes usually end up here: registered, but kept out by their failing health checks.
  const served = groupId !== undefined;
  return {
    ...link,
    state: served ? "note" : "broken",
    remedy: `To send it traffic, attach ${groupId ? `the node security group ${groupId}` : "a security group"} to its VM`,
  };
}

function explainExclusion(label: string, node: string, { backends }: Serving): PathStep {
  const exclusions = backends.excluded.find((item) => item.node === node)?.exclusions ?? [];
  const remedies = exclusions.map(({ remedy }) => remedy?.replaceAll("NODE", node));
  return {
    label,
    state: backends.vmIds.size === 0 ? "broken" : "note",
    actual: `left out: it ${exclusions.map(({ reason }) => reason).join(" and ")}`,
    remedy: remedies.every(Boolean) ? `To use it, ${remedies.join(" and ")}` : "Add a worker node",
  };
}

/** `vms` holds the node's VM, if it has one. */
export function explainNode(
  node: Node,
  vms: readonly Vm[],
  { services }: Plan,
  snapshot: Snapshot,
): PathStep {
  const [vm] = indexVms(vms)(node).filter(exists);
  const machine: PathStep = vm
    ? {
        ...compare(`VM ${vm.id} in ${vm.subnetId || vm.subregion}`, "running", vm.state),
        ...(vm.state !== "running" && { remedy: "Start the VM, or delete the Node" }),
      }
    : {
        label: "VM",
        state: "broken",
        wanted: node.providerId || `one named ${node.name}`,
        actual: "missing",
        remedy: "Check the Node's provider ID and the account, or delete the Node if its VM is gone",
      };
  const memberships = services.flatMap(({ model, serving: plan }) =>
    model.instances.flatMap((loadBalancer) => {
      if (!loadBalancer || !plan) return [];
      const label = `Service ${model.service.key}, load balancer ${loadBalancer.name}`;
      const member = plan.backends.vms.get(node.name);
      return member
        ? explainMember(label, member, loadBalancer, plan, snapshot)
        : explainExclusion(label, node.name, plan);
    }),
  );
  return { label: `Node ${node.name}`, state: "ok", children: [{ ...machine, children: memberships }] };
}
