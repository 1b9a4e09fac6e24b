// What the controller's loops need from azure.json.
import type { AzureConfig, LabelSelector } from "../../shared/azure/config/config.ts";
import { keyOf, same } from "../../shared/azure/resource-id.ts";
import { quote } from "../../shared/text.ts";
import type { ControllerOptions } from "../options/options.ts";
import { LIMITS } from "./model/limits.ts";
import { isInternalName, isValidName } from "./model/names.ts";
import { clusterTags, OWNERSHIP_TAGS, parseTagList, tagProblem } from "./model/tags.ts";

const ENTRIES = "multipleStandardLoadBalancerConfigurations";
const POOL_TYPE = "loadBalancerBackendPoolConfigurationType";
const NAME_RULE =
  'must be at most 80 letters, digits, "_", "." or "-", and start and end with a letter or digit';
/** A public IP also carries our tags for its Services, its cluster and its DNS label. */
const OWN_TAGS = 3;

const when = (condition: boolean, text: string) => (condition ? [text] : []);

export function checkForLoops(
  config: AzureConfig,
  { loops, clusterName }: Pick<ControllerOptions, "loops" | "clusterName">,
): { problems: string[]; warnings: string[] } {
  const writes = loops.services || loops.routes;
  const problems = [
    ...when(
      writes && !config.location,
      "location is missing. Set it to the cluster's region, such as eastus2",
    ),
    ...when(
      loops.routes && !config.routeTableName,
      "routeTableName is missing. Name the route table of the nodes' subnet, or pass --configure-cloud-routes=false",
    ),
    ...when(
      config.disableAvailabilitySetNodes && config.vmType !== "vmss",
      "disableAvailabilitySetNodes needs vmType vmss. Remove it, or change vmType",
    ),
    ...unsupported(config, loops.services),
    ...(loops.services
      ? [...loadBalancerProblems(config, clusterName), ...entryProblems(config, clusterName)]
      : []),
    ...(writes ? tagProblems(config) : []),
  ];
  const byAddress = config[POOL_TYPE] === "nodeIP";
  const warnings = [
    ...parseTagList(config.tags).dropped.map(
      (item) => `tags: ${quote(item)} is not name=value, and is ignored`,
    ),
    ...when(
      loops.services && !(config.vnetName && config.subnetName),
      "Internal load balancers and Private Link services need vnetName and subnetName",
    ),
    ...when(
      !config.extendedLocationName !== !config.extendedLocationType,
      "extendedLocationName and extendedLocationType have no effect unless both are set",
    ),
    ...when(
      config.drainNodesWithAdminState && !byAddress,
      `drainNodesWithAdminState needs ${POOL_TYPE} nodeIP`,
    ),
  ];
  return { problems, warnings };
}

function unsupported(config: AzureConfig, services: boolean): string[] {
  const gateway = [
    ...when(config.serviceGatewayEnabled, "serviceGatewayEnabled"),
    ...when(config.loadBalancerSku === "service", "loadBalancerSku service"),
    ...when(config[POOL_TYPE] === "podIP", `${POOL_TYPE} podIP`),
  ];
  return [
    ...when(
      services && config.loadBalancerSku === "basic",
      "loadBalancerSku basic is not supported: Azure has retired Basic load balancers. " +
        "Upgrade them and their public IPs to Standard, then set loadBalancerSku to standard",
    ),
    ...when(
      gateway.length > 0,
      `the service gateway is not supported (${gateway.join(", ")}). ` +
        "Stay on cloud-provider-azure, or use loadBalancerSku standard with nodeIP or nodeIPConfiguration pools",
    ),
  ];
}

function loadBalancerProblems(config: AzureConfig, clusterName: string): string[] {
  const { loadBalancerName: name } = config;
  return [
    ...when(
      !config.securityGroupName,
      "securityGroupName is missing. Name the network security group of the nodes' subnet",
    ),
    ...when(
      !config.vnetName && config[POOL_TYPE] === "nodeIP",
      "vnetName is missing, which nodeIP pools need. Name the nodes' virtual network",
    ),
    ...when(
      clusterName !== "" && !isValidName(clusterName),
      `--cluster-name ${quote(clusterName)} names Azure resources, so it ${NAME_RULE}`,
    ),
    ...(name ? nameProblems("loadBalancerName", name) : []),
    ...when(
      !config.clusterServiceSharedLoadBalancerHealthProbePath.startsWith("/") &&
        config.clusterServiceLoadBalancerHealthProbeMode === "shared",
      'clusterServiceSharedLoadBalancerHealthProbePath must start with "/"',
    ),
  ];
}

function nameProblems(path: string, name: string): string[] {
  return [
    ...when(!isValidName(name), `${path} ${quote(name)} ${NAME_RULE}`),
    ...when(
      isInternalName(name),
      `${path} must not end in -internal, which is added for the internal load balancer`,
    ),
  ];
}

function entryProblems(config: AzureConfig, clusterName: string): string[] {
  const entries = config[ENTRIES];
  if (entries.length === 0) return [];
  const problems = [
    ...when(config[POOL_TYPE] === "nodeIPConfiguration", `${ENTRIES} needs ${POOL_TYPE} nodeIP`),
    ...when(
      !entries.some(({ name }) => same(name, clusterName)),
      `${ENTRIES} needs an entry named after --cluster-name, ${quote(clusterName)}`,
    ),
  ];
  for (const [at, entry] of entries.entries()) {
    const path = `${ENTRIES}[${at}]`;
    for (const field of ["name", "primaryVMSet"] as const) {
      const first = entries.findIndex((other) => keyOf(other[field]) === keyOf(entry[field]));
      if (!entry[field]) problems.push(`${path}.${field} is missing`);
      else if (first < at)
        problems.push(`${path}.${field} ${quote(entry[field])} is already used by entry ${first}`);
    }
    if (entry.name) problems.push(...nameProblems(`${path}.name`, entry.name));
    for (const field of ["serviceLabelSelector", "serviceNamespaceSelector", "nodeSelector"] as const) {
      problems.push(...selectorProblems(`${path}.${field}`, entry[field]));
    }
  }
  return problems;
}

function selectorProblems(path: string, selector: LabelSelector | undefined): string[] {
  return (selector?.matchExpressions ?? []).flatMap(({ key, operator, values }, at) => {
    const place = `${path}.matchExpressions[${at}]`;
    if (!key || !operator) return `${place} needs a key and an operator`;
    const compares = operator === "In" || operator === "NotIn";
    return when(
      compares !== values.length > 0,
      `${place}: ${operator} ${compares ? "needs" : "takes no"} values`,
    );
  });
}

function tagProblems(config: AzureConfig): string[] {
  const tags = Object.entries(clusterTags(config));
  const room = LIMITS.tags - OWN_TAGS;
  return [
    ...when(
      tags.length > room,
      `tags and tagsMap have ${tags.length} tags. Azure allows ${LIMITS.tags}, which leaves room for ${room}`,
    ),
    ...tags.flatMap(([name, value]) => {
      const isOurs = OWNERSHIP_TAGS.includes(keyOf(name));
      const problem = isOurs ? `the controller sets ${name} itself` : tagProblem(name, value);
      return problem ? `tags or tagsMap: ${problem}` : when(name.trim() === "", "tagsMap has an empty name");
    }),
  ];
}
