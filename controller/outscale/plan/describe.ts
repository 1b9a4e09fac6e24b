// Writes in words, for logs, Events and the plan command.
import { summarise } from "../../../shared/text.ts";
import type { Change } from "../../cloud/inspector.ts";
import type { HealthCheck, Listener, Rule } from "../api/resources.ts";
import { NEW_GROUP, type Write } from "../api/writes.ts";
import type { Snapshot } from "./snapshot.ts";

export function describeListener({
  protocol,
  port,
  backendProtocol,
  backendPort,
  certificate,
}: Listener): string {
  return `${protocol} ${port} -> ${backendProtocol} ${backendPort}${certificate && ` with ${certificate}`}`;
}

export function describeCheck(check: HealthCheck): string {
  const { protocol, port, path, interval, timeout, healthyThreshold, unhealthyThreshold } = check;
  return `${protocol} ${port}${path} every ${interval} s, timeout ${timeout} s, healthy after ${healthyThreshold}, unhealthy after ${unhealthyThreshold}`;
}

function describeRule({ protocol, from, to, source }: Rule): string {
  return `${protocol === "-1" ? "everything" : `${protocol} ${from === to ? from : `${from}-${to}`}`} from ${source}`;
}

const pairs = (sign: string, noun: string, values: Readonly<Record<string, string>>) =>
  Object.entries(values).map(([key, value]) => `${sign} ${noun}${key}=${value}`);

function detailsOf(write: Write): string[] {
  const sign = /^De/.test(write.call) ? "-" : "+";
  switch (write.call) {
    case "CreateSecurityGroup":
      return [`+ in ${write.netId}`];
    case "CreateTags":
      return pairs("+", "tag ", write.tags);
    case "CreateSecurityGroupRule":
    case "DeleteSecurityGroupRule":
      return write.rules.map((rule) => `${sign} rule ${describeRule(rule)}`);
    case "CreateLoadBalancer":
      return [
        `+ ${write.internal ? "internal" : "public"} in ${write.subnetId}${write.publicIp && ` at ${write.publicIp}`}`,
        `+ security groups ${write.groupIds.join(", ")}`,
        ...write.listeners.map((listener) => `+ listener ${describeListener(listener)}`),
      ];
    case "CreateLoadBalancerListeners":
    case "DeleteLoadBalancerListeners":
      return write.listeners.map((listener) => `${sign} listener ${describeListener(listener)}`);
    case "UpdateLoadBalancer":
      return "healthCheck" in write
        ? [`~ health check ${describeCheck(write.healthCheck)}`]
        : [`~ certificate of port ${write.port}: ${write.certificate}`];
    case "RegisterVmsInLoadBalancer":
    case "DeregisterVmsInLoadBalancer":
      return [`${sign} backends ${summarise(write.vmIds, 10)}`];
    case "SetLoadBalancerPoliciesForBackendServer":
      return [
        ...(write.createsPolicy ? ["+ proxy protocol policy"] : []),
        `~ policies of node port ${write.port}: ${write.policies.join(", ") || "none"}`,
      ];
    case "ModifyLoadBalancerAttributes":
      return pairs("~", "", write.attributes);
    case "DeleteLoadBalancer":
    case "DeleteSecurityGroup":
      return [];
  }
}

/** `plan` is the list that `write` belongs to, which has the name of a group that is yet to be created. */
export function describeWrite(
  write: Write,
  plan: readonly Write[],
  { groups }: Pick<Snapshot, "groups">,
): Change {
  const verb = /^(Create|Delete)(SecurityGroup|LoadBalancer)$/.exec(write.call)?.[1];
  const action = verb === "Create" ? "create" : verb ? "delete" : "update";
  const newName = plan.find((item) => item.call === "CreateSecurityGroup")?.name ?? NEW_GROUP;
  const details = detailsOf(write).map((line) => line.replace(NEW_GROUP, newName));
  if ("loadBalancer" in write)
    return { action, kind: "load balancer", name: write.loadBalancer, id: write.loadBalancer, details };
  const id = write.group === NEW_GROUP ? newName : write.group;
  return { action, kind: "security group", name: groups.get(id)?.name ?? id, id, details };
}

/** One change for each resource. A creation or deletion stands for the updates around it. */
export function mergeChanges(changes: readonly Change[]): Change[] {
  return [...Map.groupBy(changes, ({ kind, id }) => `${kind} ${id}`).values()].flatMap((same) => {
    const main = same.find(({ action }) => action !== "update") ?? same[0];
    return main
      ? {
          ...main,
          details: main.action === "delete" ? [] : [...new Set(same.flatMap(({ details }) => details))],
          ...(main.services && {
            services: [...new Set(same.flatMap(({ services = [] }) => services))],
            risks: [...new Set(same.flatMap(({ risks = [] }) => risks))],
          }),
        }
      : [];
  });
}

export function inOneLine({ action, kind, name, details }: Change): string {
  return `${action} ${kind} ${name}${details.length > 0 ? ` (${summarise(details)})` : ""}`;
}
