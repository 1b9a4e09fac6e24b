// Azure's part of `doctor`: sign-in, permissions, and the network that the config names.
import { ArmError, type ArmResource } from "../../../../shared/azure/arm/arm.ts";
import { SignInError } from "../../../../shared/azure/auth/credentials.ts";
import { collectionOf, groupOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { describeError } from "../../../../shared/errors.ts";
import { nearest } from "../../../../shared/spelling.ts";
import { summarise } from "../../../../shared/text.ts";
import type { Finding } from "../../../cloud/inspector.ts";
import type { Loops } from "../../../options/options.ts";
import type { ClusterState } from "../../../cluster/state.ts";
import type { AzureContext } from "../../context.ts";
import { resourceIdsOf } from "../../model/resource-ids.ts";
import { stateOf } from "../../model/resources.ts";
import { routeTableId } from "../../routes.ts";
import { isOurLoadBalancer } from "../../model/ownership.ts";
import { checkRouteTable, checkSecurityGroup, readAttachments } from "./attachments.ts";
import { checkPermissions } from "./permission-check.ts";

export async function examine(
  azure: AzureContext,
  cluster: ClusterState | undefined,
  loops: Loops,
  signal: AbortSignal,
): Promise<Finding[]> {
  const { config } = azure;
  const signIn = await checkSignIn(azure, signal);
  if (signIn.severity === "error") return [signIn];
  const annotations = (cluster?.services ?? []).flatMap(({ spec }) => Object.entries(spec.annotations));
  const values = (part: string) =>
    annotations.flatMap(([key, value]) => (key.includes(part) ? value.trim() : []));
  const usage = { config, loops, values };
  const guarded = (check: string, work: Promise<Finding[]>): Promise<Finding[]> =>
    work.catch((error: unknown) => {
      signal.throwIfAborted();
      // The controller reads only the subnet, so its role need not cover the network.
      if (check === "virtual-network" && error instanceof ArmError && error.status === 403) return [];
      const message = `Could not be checked: ${describeError(error)}`;
      return [
        { check, severity: "warning", message, remedy: "Run doctor as an identity that may read this" },
      ];
    });
  const attached = readAttachments(azure, cluster?.nodes ?? [], signal).then((attachments) => [
    ...(attachments.length > 0 && loops.services ? checkSecurityGroup(azure, attachments) : []),
    ...(attachments.length > 0 && loops.routes ? checkRouteTable(azure, attachments) : []),
  ]);
  const findings = await Promise.all([
    guarded("permissions", checkPermissions(azure, usage, cluster?.nodes ?? [], signal)),
    ...namedResources(azure, loops).map((named) => guarded(named.check, checkExists(azure, named, signal))),
    guarded("attachments", attached),
    guarded("load-balancers", loops.services ? checkLoadBalancers(azure, signal) : Promise.resolve([])),
  ]);
  return [signIn, ...findings.flat()];
}

async function checkSignIn({ arm, config }: AzureContext, signal: AbortSignal): Promise<Finding> {
  const check = "sign-in";
  try {
    await arm.list(resourceIdsOf(config).loadBalancers, signal);
  } catch (error) {
    signal.throwIfAborted();
    // A 403 comes after the token was accepted, and is for the permissions check to explain.
    if (!(error instanceof ArmError && error.status === 403)) {
      const remedy =
        error instanceof SignInError
          ? "Correct the credentials in the config or the AZURE_* variables. A managed or workload identity works only in the cluster; elsewhere, run az login and pass --use-azure-cli"
          : "Check subscriptionId, tenantId and cloud in the config, and that Azure can be reached from here";
      return { check, severity: "error", message: describeError(error), remedy };
    }
  }
  return { check, severity: "ok", message: "Azure accepts the credentials" };
}

/** While one is not Succeeded, none of its Services can be changed. */
async function checkLoadBalancers(azure: AzureContext, signal: AbortSignal): Promise<Finding[]> {
  const all = await azure.arm.list<ArmResource>(resourceIdsOf(azure.config).loadBalancers, signal);
  return (all ?? [])
    .filter((item) => isOurLoadBalancer(azure, item.name) && stateOf(item) !== "succeeded")
    .map((item) => ({
      check: "load-balancers",
      severity: stateOf(item) === "failed" ? "error" : "warning",
      message: `Load balancer ${item.name} is in the ${item.properties.provisioningState ?? ""} state`,
      remedy: `If that lasts, look for the operation: az monitor activity-log list --resource-id ${item.id}`,
    }));
}

interface Named {
  readonly check: string;
  readonly kind: string;
  readonly id: string;
  /** The keys of the config that name it. */
  readonly keys: string;
}

function namedResources(azure: AzureContext, loops: Loops): Named[] {
  const { vnetName, subnetName } = azure.config;
  const { virtualNetwork, subnet, securityGroup } = resourceIdsOf(azure.config);
  const all: [boolean, string, string, string][] = [
    [vnetName !== "", "virtual network", virtualNetwork, "vnetName and vnetResourceGroup"],
    [vnetName !== "" && subnetName !== "", "subnet", subnet(subnetName), "subnetName"],
    [loops.services, "security group", securityGroup, "securityGroupName and securityGroupResourceGroup"],
    [loops.routes, "route table", routeTableId(azure), "routeTableName and routeTableResourceGroup"],
  ];
  return all
    .filter(([used]) => used)
    .map(([, kind, id, keys]) => ({ check: kind.replace(" ", "-"), kind, id, keys }));
}

async function checkExists(
  { arm, config }: AzureContext,
  { check, kind, id, keys }: Named,
  signal: AbortSignal,
): Promise<Finding[]> {
  const subject = `The ${kind} ${nameOf(id)}`;
  const resource = await arm.get<ArmResource>(id, signal);
  const error = (message: string, remedy: string): Finding[] => [
    { check, severity: "error", message, remedy },
  ];
  if (!resource) {
    const siblings = await arm.list<ArmResource>(collectionOf(id), signal).catch(() => undefined);
    const names = (siblings ?? []).map(({ name }) => name);
    const guess = nearest(nameOf(id), names);
    const hint = guess
      ? `. Did you mean ${guess}?`
      : names.length > 0
        ? `. Azure has: ${summarise(names, 5)}`
        : "";
    return error(
      `${subject} does not exist in resource group ${groupOf(id)}`,
      `Create it, or correct ${keys}${hint}`,
    );
  }
  if (resource.location && !same(resource.location.replaceAll(" ", ""), config.location)) {
    return error(
      `${subject} is in ${resource.location}, but location is ${config.location}`,
      `Correct location, or ${keys}`,
    );
  }
  if (stateOf(resource) === "failed") {
    return error(`${subject} is in state Failed`, `Write it again: az resource update --ids ${id}`);
  }
  return [{ check, severity: "ok", message: `${subject} exists` }];
}
