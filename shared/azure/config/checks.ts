// What any user of Resource Manager needs from azure.json. The controller adds checks of its own.
import { quote } from "../../text.ts";
import type { AzureConfig, Environment } from "./config.ts";
import { checkCloud } from "./endpoints.ts";
import { signInProblems } from "./sign-in-method.ts";

type TextKey = {
  [Name in keyof AzureConfig]: AzureConfig[Name] extends string ? Name : never;
}[keyof AzureConfig];

/** These become one segment of a resource ID each. */
const NAME_KEYS: readonly TextKey[] = [
  "subscriptionId",
  "resourceGroup",
  "networkResourceSubscriptionID",
  "vnetName",
  "vnetResourceGroup",
  "subnetName",
  "securityGroupName",
  "securityGroupResourceGroup",
  "routeTableName",
  "routeTableResourceGroup",
  "loadBalancerName",
  "loadBalancerResourceGroup",
  "privateLinkServiceResourceGroup",
];

export function checkAccess(
  config: AzureConfig,
  env: Environment,
  { credentials = true } = {},
): { problems: string[]; warnings: string[] } {
  const cloud = checkCloud(config, env);
  // A fallback repeats its source's value, and one complaint is enough.
  const misnamed = NAME_KEYS.filter((name) => /[/\\?#%<>${}\s\p{Cc}]|^\.+$/u.test(config[name])).filter(
    (name, at, all) => all.findIndex((other) => config[other] === config[name]) === at,
  );
  const problems = [
    ...(["subscriptionId", "resourceGroup"] as const)
      .filter((name) => !config[name])
      .map((name) => `${name} is missing. Set it to that of the cluster's machines`),
    ...misnamed.map(
      (name) => `${name} is ${quote(config[name])}, but must be a plain name, not an ID or a template`,
    ),
    ...(/^[ -~]*$/.test(config.userAgent) ? [] : ["userAgent must be printable ASCII"]),
    ...(credentials ? signInProblems(config) : []),
    ...cloud.problems,
  ];
  return { problems, warnings: cloud.warnings };
}
