// From metadata to what the Node should say.
import { isIPv4 } from "node:net";
import type { LabelTemplates } from "../../shared/outscale/label-templates.ts";
import { initialLabels, ROLE_TAG } from "../../shared/outscale/node-labels.ts";
import { providerIdOf, regionOf } from "../../shared/outscale/provider-id.ts";
import { quote } from "../../shared/text.ts";
import { INSTANCE_TYPE_LABEL, REGION_LABEL, ZONE_LABEL, type Address, type Facts } from "../facts.ts";
import type { Metadata } from "./metadata.ts";

const HOST_NAME = /^[a-z\d][\w.-]{0,252}$/i;

function required(
  metadata: Metadata,
  path: "instance-id" | "instance-type" | "placement/availability-zone",
  shape: RegExp,
): string {
  const value = metadata[path];
  if (shape.test(value)) return value;
  throw new Error(`the metadata service gives ${value ? quote(value) : "nothing"} for ${path}`);
}

/** Only the public name is documented, and it spells the address: ows-198-51-100-7.eu-west-2.compute.outscale.com. */
function publicIpOf(metadata: Metadata): string[] {
  const spelt = /^ows-([\d-]+)\./.exec(metadata["public-hostname"])?.[1]?.replaceAll("-", ".") ?? "";
  return [metadata["public-ipv4"], spelt].filter((ip) => isIPv4(ip)).slice(0, 1);
}

export function factsOf(metadata: Metadata, nodeName: string, templates: LabelTemplates): Facts {
  const id = required(metadata, "instance-id", /^i-[\da-z-]+$/);
  const subregion = required(metadata, "placement/availability-zone", /^[a-z][a-z\d-]*\d[a-z]$/);
  const type = required(metadata, "instance-type", /^[a-z\d][\w.-]*$/i);
  const nics = metadata.interfaces.toSorted(
    (a, b) => Number(a["device-number"]) - Number(b["device-number"]),
  );
  const primary = nics.find(({ mac }) => mac === metadata.mac) ?? nics[0];
  const privateIps = new Set(
    [metadata["local-ipv4"], ...nics.flatMap((nic) => nic["local-ipv4s"])].filter((ip) => isIPv4(ip)),
  );
  if (privateIps.size === 0) throw new Error("the metadata service gives no private IP address");

  const hostNames = (text: string) =>
    text
      .split(/\s+/)
      .filter((name) => HOST_NAME.test(name))
      .slice(0, 1);
  const typed = (kind: Address["type"], values: Iterable<string>) =>
    Array.from(values, (address) => ({ type: kind, address }));
  const privateName = hostNames(metadata["local-hostname"]);
  const addresses = [
    ...typed("InternalIP", privateIps),
    ...typed("ExternalIP", publicIpOf(metadata)),
    ...typed("InternalDNS", privateName),
    ...typed("Hostname", privateName),
    ...typed("ExternalDNS", hostNames(metadata["public-hostname"])),
  ];
  // Where the service cannot tell, the controller fills in from the API, and that must not be undone.
  const surelyPrivate = (["public-ipv4", "public-hostname"] as const).every(
    (path) => metadata[path] === "" && !metadata.unreadable.includes(path),
  );
  const doubtful: Address["type"][] = [
    "InternalDNS",
    "Hostname",
    ...(surelyPrivate ? [] : (["ExternalIP", "ExternalDNS"] as const)),
  ];
  const unknown = doubtful.filter((kind) => !addresses.some((address) => address.type === kind));

  // A tag whose value could not be read still says that the VM has the role, but must not fill a template.
  const tags = Object.fromEntries(
    Object.entries(metadata.tags).filter(([key, value]) => value !== "" || key.startsWith(ROLE_TAG)),
  );
  const vm = {
    id,
    nodeName,
    type,
    subregion,
    netId: primary?.["vpc-id"] ?? "",
    subnetId: primary?.["subnet-id"] ?? "",
    tags,
  };
  const { labels, warnings } = initialLabels(vm, templates);
  const placement = (["cluster", "server"] as const)
    .map((name) => [`topology.outscale.com/${name}`, metadata[`placement/${name}`]] as const)
    .filter(([, value]) => value !== "");
  return {
    providerId: providerIdOf(subregion, id),
    labels: { [INSTANCE_TYPE_LABEL]: type, [REGION_LABEL]: regionOf(subregion), [ZONE_LABEL]: subregion },
    defaultLabels: labels,
    refreshedLabels: Object.fromEntries(placement),
    addresses,
    unknownAddresses: unknown.map((kind) => ({ type: kind })),
    warnings,
  };
}
