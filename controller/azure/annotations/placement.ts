// What is wrong with a Service's choice among several load balancers. The planner and `check` both go by this.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { same } from "../../../shared/azure/resource-id.ts";
import { nearest } from "../../../shared/spelling.ts";
import { quote } from "../../../shared/text.ts";
import type { ServiceSpec } from "../../cluster/service.ts";
import { placement } from "./catalogue.ts";
import type { Settings } from "./settings.ts";

export const pinsAddress = ({ families }: ServiceSpec, { address }: Settings): boolean =>
  families.some((family) => address[family].pinned ?? address[family].pipName);

/** The annotation has an effect only where the config lists load balancers. `holds` is set if none can be chosen. */
export function placementProblem(
  spec: ServiceSpec,
  settings: Settings,
  config: AzureConfig,
): { message: string; holds: boolean } | undefined {
  const names = config.multipleStandardLoadBalancerConfigurations.map(({ name }) => name);
  const { configurations } = settings;
  if (!configurations || names.length === 0) return undefined;
  const subject = `Annotation ${placement.configurations.key}`;
  if (pinsAddress(spec, settings))
    return {
      holds: true,
      message: `${subject} cannot be used with a pinned address or public IP name. Remove one.`,
    };
  const unknown = configurations.filter((item) => !names.some((name) => same(item, name)));
  const [first] = unknown;
  if (first === undefined) return undefined;
  const meant = nearest(first, names);
  return {
    holds: unknown.length === configurations.length,
    message: `${subject} has the bad value ${quote(first)}. Allowed: ${names.join(", ")}.${meant ? ` Did you mean ${quote(meant)}?` : ""}`,
  };
}
