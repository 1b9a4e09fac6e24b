// What Azure's settings reader says about a Service, and what the Service would take from others.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { keyOf } from "../../../shared/azure/resource-id.ts";
import type { Family } from "../../../shared/cidr.ts";
import { quote } from "../../../shared/text.ts";
import type { Claim, ManifestRules } from "../../cloud/manifest-rules.ts";
import type { Service } from "../../cluster/service.ts";
import { addresses } from "../annotations/catalogue.ts";
import { readSettings, type Settings } from "../annotations/settings.ts";
import { placementProblem } from "../annotations/placement.ts";

export function azureManifestRules(config: AzureConfig | undefined): ManifestRules {
  const sharedProbe = config?.clusterServiceLoadBalancerHealthProbeMode === "shared";
  return (service) => {
    const settings = readSettings(service.spec, sharedProbe);
    const claims = service.spec.families.flatMap((family) => claimsOf(service, settings, family, config));
    const unplaced = [(config && placementProblem(service.spec, settings, config)) ?? []].flat();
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
