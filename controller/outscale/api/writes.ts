// Every change that we make in the cloud, as data, and the call that makes it.
import { z } from "zod";
import { OutscaleError } from "./errors.ts";
import {
  isRange,
  PROXY_POLICY,
  type Attributes,
  type HealthCheck,
  type Listener,
  type Rule,
  type Tags,
} from "./resources.ts";
import type { Effect, Transport } from "./transport.ts";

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
  | { readonly call: "CreateLoadBalancerPolicy" | "DeleteLoadBalancer" }
  | {
      readonly call: "SetLoadBalancerPoliciesForBackendServer";
      readonly port: number;
      readonly policies: readonly string[];
    }
  | { readonly call: "ModifyLoadBalancerAttributes"; readonly attributes: Attributes }
);

/** `group` is an ID and `loadBalancer` a name. */
export type Write = (GroupWrite | LoadBalancerWrite) & {
  /** Made even if the cloud refuses a change of rules earlier in the plan. */
  readonly urgent?: true;
};

/** Stands for the ID of a security group that an earlier write of the same plan creates. */
export const NEW_GROUP = "(new group)";

const oapiReply = z
  .object({
    ResponseContext: z.object({}),
    SecurityGroup: z.object({ SecurityGroupId: z.string() }).optional(),
  })
  .transform(({ SecurityGroup }) => SecurityGroup?.SecurityGroupId);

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

function ruleList(rules: readonly Rule[], idOf: (group: string) => string) {
  const alike = Map.groupBy(rules, (rule) =>
    [rule.protocol, rule.from, rule.to, isRange(rule.source)].join(),
  );
  return [...alike.values()].flatMap((same) => {
    const sources = same.map(({ source }) => source);
    return same.slice(0, 1).map(({ protocol, from, to, source }) => ({
      IpProtocol: protocol,
      FromPortRange: from,
      ToPortRange: to,
      ...(isRange(source)
        ? { IpRanges: sources }
        : { SecurityGroupsMembers: sources.map((id) => ({ SecurityGroupId: idOf(id) })) }),
    }));
  });
}

/** Sends the writes of one plan, remembering the ID of the group that it creates. */
export class WriteSender {
  readonly #transport: Transport;
  #newGroup: string | undefined;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  get newGroup(): string | undefined {
    return this.#newGroup;
  }

  async send(write: Write, signal: AbortSignal): Promise<void> {
    const operation = write.call;
    const oapi = (effect: Effect, fields: object) =>
      this.#transport.oapi({ operation, effect, reply: oapiReply }, fields, signal);
    if ("group" in write) {
      const id = await oapi(write.call === "CreateTags" ? "idempotent" : "once", this.#groupFields(write));
      if (write.call === "CreateSecurityGroup") this.#newGroup = id;
      return;
    }
    const LoadBalancerName = write.loadBalancer;
    const form = elbFields(write);
    if (!form) {
      const effect = /^(Create|Delete)/.test(operation) ? "once" : "idempotent";
      await oapi(effect, { LoadBalancerName, ...this.#loadBalancerFields(write) });
      return;
    }
    const reply = z.object({ [`${operation}Response`]: z.union([z.string(), z.object({})]) });
    await this.#transport
      .elb({ operation, effect: "idempotent", reply }, { LoadBalancerName, ...form }, signal)
      .catch((error: unknown) => {
        if (!(error instanceof OutscaleError && error.code === "DuplicatePolicyName")) throw error;
      });
  }

  readonly #idOf = (group: string): string => {
    const id = group === NEW_GROUP ? this.#newGroup : group;
    if (id === undefined) throw new Error("OUTSCALE did not say which security group it created.");
    return id;
  };

  #groupFields(write: GroupWrite): object {
    switch (write.call) {
      case "CreateSecurityGroup":
        return { SecurityGroupName: write.name, Description: write.description, NetId: write.netId };
      case "CreateTags":
        return { ResourceIds: [this.#idOf(write.group)], Tags: tagList(write.tags) };
      case "DeleteSecurityGroup":
        return { SecurityGroupId: write.group };
      default:
        return {
          SecurityGroupId: this.#idOf(write.group),
          Flow: "Inbound",
          Rules: ruleList(write.rules, this.#idOf),
        };
    }
  }

  #loadBalancerFields(write: LoadBalancerWrite): object {
    switch (write.call) {
      case "CreateLoadBalancer":
        return {
          LoadBalancerType: write.internal ? "internal" : undefined,
          Subnets: [write.subnetId],
          SecurityGroups: write.groupIds.map(this.#idOf),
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
    case "CreateLoadBalancerPolicy":
      return {
        PolicyName: PROXY_POLICY,
        PolicyTypeName: "ProxyProtocolPolicyType",
        "PolicyAttributes.member.1.AttributeName": "ProxyProtocol",
        "PolicyAttributes.member.1.AttributeValue": "true",
      };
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
