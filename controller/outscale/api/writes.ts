// Every change that we make in the cloud, as data, and the call that makes it.
import { z } from "zod";
import { OutscaleError } from "./errors.ts";
import { group, loadBalancer } from "./reads.ts";
import {
  isRange,
  PROXY_POLICY,
  type Attributes,
  type Group,
  type HealthCheck,
  type Listener,
  type LoadBalancer,
  type Rule,
  type Tags,
} from "./resources.ts";
import type { Call, Effect, Transport } from "./transport.ts";

export type GroupWrite = { readonly group: string } & (
  | {
      readonly call: "CreateSecurityGroup";
      readonly name: string;
      readonly description: string;
      readonly netId: string;
    }
  | { readonly call: "CreateTags"; readonly tags: Tags }
  | { readonly call: "CreateSecurityGroupRule" | "DeleteSecurityGroupRule"; readonly rules: readonly Rule[] }
  | { readonly call: "DeleteSecurityGroup" }
);

export type LoadBalancerWrite = { readonly loadBalancer: string } & (
  | {
      readonly call: "CreateLoadBalancer";
      readonly internal: boolean;
      readonly subnetId: string;
      readonly groupIds: readonly string[];
      readonly publicIp: string;
      readonly listeners: readonly Listener[];
      readonly tags: Tags;
    }
  | {
      readonly call: "CreateLoadBalancerListeners" | "DeleteLoadBalancerListeners";
      readonly listeners: readonly Listener[];
    }
  | { readonly call: "UpdateLoadBalancer"; readonly healthCheck: HealthCheck }
  | { readonly call: "UpdateLoadBalancer"; readonly port: number; readonly certificate: string }
  | {
      readonly call: "RegisterVmsInLoadBalancer" | "DeregisterVmsInLoadBalancer";
      readonly vmIds: readonly string[];
    }
  | { readonly call: "DeleteLoadBalancer" }
  | {
      readonly call: "SetLoadBalancerPoliciesForBackendServer";
      readonly port: number;
      readonly policies: readonly string[];
      /** No list shows a policy that no port has, so it is created along with its first use. */
      readonly createsPolicy: boolean;
    }
  | { readonly call: "ModifyLoadBalancerAttributes"; readonly attributes: Attributes }
);

/**
 * What a write depends on within its plan. One without a role is part of the plan's main line, and is made
 * only if all before it on that line were.
 * - "close" takes access away. It waits for nothing, and the main line waits for it.
 * - "follow" keeps up with the nodes or with the clients of a live port. It waits only for an earlier
 *   one to the same security group.
 * - "tune" waits for the main line, but nothing waits for it.
 */
export type Role = "close" | "follow" | "tune";

/** `group` is an ID and `loadBalancer` a name. */
export type Write = (GroupWrite | LoadBalancerWrite) & { readonly role?: Role };

export const withRole = (role: Role, writes: readonly Write[]): Write[] =>
  writes.map((write) => ({ ...write, role }));

/** A write that the cloud confirmed, with real IDs, and what it created. */
export interface Receipt {
  readonly write: Write;
  readonly group?: Group;
  readonly loadBalancer?: LoadBalancer;
}

/** Stands for the ID of a security group that an earlier write of the same plan creates. */
export const NEW_GROUP = "(new group)";

const oapiReply = z.object({
  ResponseContext: z.object({}),
  SecurityGroup: group.optional().catch(undefined),
  LoadBalancer: loadBalancer.optional().catch(undefined),
});

const tagList = (tags: Tags) =>
  Object.entries(tags)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([Key, Value]) => ({ Key, Value }));

const listenerList = (listeners: readonly Listener[]) =>
  listeners.map((listener) => ({
    LoadBalancerPort: listener.port,
    LoadBalancerProtocol: listener.protocol,
    BackendPort: listener.backendPort,
    BackendProtocol: listener.backendProtocol,
    ServerCertificateId: listener.certificate || undefined,
  }));

function ruleList(rules: readonly Rule[]) {
  const alike = Map.groupBy(rules, (rule) =>
    [rule.protocolNumber ?? rule.protocol, rule.from, rule.to, isRange(rule.source)].join(),
  );
  return [...alike.values()].flatMap((same) => {
    const sources = same.map(({ source }) => source);
    return same.slice(0, 1).map(({ protocol, protocolNumber, from, to, source }) => ({
      IpProtocol: protocolNumber ?? protocol,
      FromPortRange: from,
      ToPortRange: to,
      ...(isRange(source)
        ? { IpRanges: sources }
        : { SecurityGroupsMembers: sources.map((id) => ({ SecurityGroupId: id })) }),
    }));
  });
}

/** The write with `id` in place of NEW_GROUP. */
export function withNewGroup(write: Write, id: string): Write {
  const real = (group: string) => (group === NEW_GROUP ? id : group);
  if (write.call === "CreateLoadBalancer") return { ...write, groupIds: write.groupIds.map(real) };
  if (!("rules" in write)) return "group" in write ? { ...write, group: real(write.group) } : write;
  const rules = write.rules.map((rule) => ({ ...rule, source: real(rule.source) }));
  return { ...write, group: real(write.group), rules };
}

export async function send(
  transport: Transport,
  write: Write,
  signal: AbortSignal,
  onRequestId?: Call<unknown>["onRequestId"],
): Promise<Receipt> {
  const operation = write.call;
  const oapi = (effect: Effect, fields: object) =>
    transport.oapi({ operation, effect, reply: oapiReply, onRequestId }, fields, signal);
  if ("group" in write) {
    const reply = await oapi(operation === "CreateTags" ? "idempotent" : "once", groupFields(write));
    if (operation !== "CreateSecurityGroup") return { write };
    if (!reply.SecurityGroup) throw new Error("OUTSCALE did not say which security group it created.");
    return { write: withNewGroup(write, reply.SecurityGroup.id), group: reply.SecurityGroup };
  }
  const LoadBalancerName = write.loadBalancer;
  const form = elbFields(write);
  if (!form) {
    const effect = /^(Create|Delete)/.test(operation) ? "once" : "idempotent";
    const reply = await oapi(effect, { LoadBalancerName, ...loadBalancerFields(write) });
    return { write, loadBalancer: reply.LoadBalancer?.[0] };
  }
  const elb = (action: string, fields: Record<string, string>) => {
    const reply = z.object({ [`${action}Response`]: z.union([z.string(), z.object({})]) });
    return transport.elb(
      { operation: action, effect: "idempotent", reply, onRequestId },
      { LoadBalancerName, ...fields },
      signal,
    );
  };
  if ("createsPolicy" in write && write.createsPolicy) {
    await elb("CreateLoadBalancerPolicy", PROXY_POLICY_FIELDS).catch((error: unknown) => {
      if (!(error instanceof OutscaleError && error.code === "DuplicatePolicyName")) throw error;
    });
  }
  await elb(operation, form);
  return { write };
}

const PROXY_POLICY_FIELDS = {
  PolicyName: PROXY_POLICY,
  PolicyTypeName: "ProxyProtocolPolicyType",
  "PolicyAttributes.member.1.AttributeName": "ProxyProtocol",
  "PolicyAttributes.member.1.AttributeValue": "true",
};

function groupFields(write: GroupWrite): object {
  switch (write.call) {
    case "CreateSecurityGroup":
      return { SecurityGroupName: write.name, Description: write.description, NetId: write.netId };
    case "CreateTags":
      return { ResourceIds: [write.group], Tags: tagList(write.tags) };
    case "DeleteSecurityGroup":
      return { SecurityGroupId: write.group };
    default:
      return { SecurityGroupId: write.group, Flow: "Inbound", Rules: ruleList(write.rules) };
  }
}

function loadBalancerFields(write: LoadBalancerWrite): object {
  switch (write.call) {
    case "CreateLoadBalancer":
      return {
        LoadBalancerType: write.internal ? "internal" : undefined,
        Subnets: [write.subnetId],
        SecurityGroups: write.groupIds,
        PublicIp: write.publicIp || undefined,
        Listeners: listenerList(write.listeners),
        Tags: tagList(write.tags),
      };
    case "CreateLoadBalancerListeners":
      return { Listeners: listenerList(write.listeners) };
    case "DeleteLoadBalancerListeners":
      return { LoadBalancerPorts: write.listeners.map(({ port }) => port) };
    case "RegisterVmsInLoadBalancer":
    case "DeregisterVmsInLoadBalancer":
      return { BackendVmIds: write.vmIds };
    case "UpdateLoadBalancer":
      return "healthCheck" in write
        ? { HealthCheck: healthCheckFields(write.healthCheck) }
        : { LoadBalancerPort: write.port, ServerCertificateId: write.certificate };
    default:
      return {};
  }
}

function healthCheckFields(check: HealthCheck): object {
  return {
    Protocol: check.protocol,
    Port: check.port,
    Path: check.path || undefined,
    CheckInterval: check.interval,
    Timeout: check.timeout,
    HealthyThreshold: check.healthyThreshold,
    UnhealthyThreshold: check.unhealthyThreshold,
  };
}

/** Undefined unless the write goes to the ELB-compatible API. */
function elbFields(write: LoadBalancerWrite): Record<string, string> | undefined {
  switch (write.call) {
    case "SetLoadBalancerPoliciesForBackendServer":
      return {
        InstancePort: String(write.port),
        ...(write.policies.length === 0 && { PolicyNames: "" }),
        ...Object.fromEntries(write.policies.map((name, at) => [`PolicyNames.member.${at + 1}`, name])),
      };
    case "ModifyLoadBalancerAttributes":
      return Object.fromEntries(
        Object.entries(write.attributes).map(([name, value]) => [`LoadBalancerAttributes.${name}`, value]),
      );
    default:
      return undefined;
  }
}
