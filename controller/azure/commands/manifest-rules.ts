// What Azure's settings reader says about a Service, and what the Service would take from others.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import type { Family } from "../../../shared/cidr.ts";
import { quote } from "../../../shared/text.ts";
import type { Claim, ManifestRules } from "../../cloud/manifest-rules.ts";
import type { Service } from "../../cluster/service.ts";
import { addresses, placement } from "../annotations/catalogue.ts";
import { readSettings, type Settings } from "../annotations/settings.ts";

export function azureManifestRules(config: AzureConfig | undefined): ManifestRules {
  const sharedProbe = config?.clusterServiceLoadBalancerHealthProbeMode === "shared";
  return (service) => {
    const settings = readSettings(service.spec, sharedProbe);
    const claims = service.spec.families.flatMap((family) => claimsOf(service, settings, family, config));
    const unplaced = placementProblems(service, settings, config);
    return {
      notices: [
        ...settings.notices,
        ...unplaced.map(
          ({ message }) => ({ type: "Warning", reason: "InvalidAnnotation", message }) as const,
        ),
      ],
      holds: [...settings.holds, ...unplaced.flatMap(({ message, holds }) => (holds ? message : []))],
      claims,
    };
  };
}

function claimsOf(
  { key }: Service,
  settings: Settings,
  family: Family,
  config: AzureConfig | undefined,
): Claim[] {
  const { pipName, prefixId, pinned } = settings.address[family];
  const { internal, dnsLabel } = settings;
  const named = internal ? undefined : pipName;
  const address = named ?? (internal || !prefixId ? pinned : undefined);
  const group = named ? (settings.pipGroup ?? config?.resourceGroup ?? "") : "";
  const id = keyOf(address ? `${group}/${address}` : `of ${key}`);
  const shown = `${named ? "public IP" : "address"} ${address ?? ""}`;
  const ports = (address ? settings.ports : []).map(({ port, protocol }) => ({
    key: `port ${id} ${protocol} ${port}`,
    what: `Port ${port}/${protocol} of ${shown}`,
    remedy: "Use another port or address.",
  }));
  if (internal || !dnsLabel) return ports;
  const subject = `Annotation ${addresses.dnsLabel.key}`;
  return [
    ...ports,
    {
      key: keyOf(`label ${family} ${dnsLabel}`),
      sharedIf: id,
      what: `${subject}: the label ${quote(dnsLabel)}`,
      remedy: "Choose another.",
    },
    {
      key: `label of ${id} ${family}`,
      sharedIf: keyOf(dnsLabel),
      what: `${subject}: the label of ${shown}`,
      remedy: "Give it one label.",
    },
  ];
}

/** The annotation has an effect only where the config lists load balancers. */
function placementProblems({ spec }: Service, settings: Settings, config: AzureConfig | undefined) {
  const names = config?.multipleStandardLoadBalancerConfigurations.map(({ name }) => name) ?? [];
  const { configurations } = settings;
  if (!configurations || names.length === 0) return [];
  const subject = `Annotation ${placement.configurations.key}`;
  if (spec.families.some((family) => settings.address[family].pinned ?? settings.address[family].pipName))
    return [
      {
        holds: true,
        message: `${subject} cannot be used with a pinned address or public IP name. Remove one.`,
      },
    ];
  const unknown = configurations.filter((item) => !names.some((name) => same(item, name)));
  return unknown.slice(0, 1).map((item) => ({
    holds: unknown.length === configurations.length,
    message: `${subject} has the bad value ${quote(item)}. Allowed: ${names.join(", ")}.`,
  }));
}
