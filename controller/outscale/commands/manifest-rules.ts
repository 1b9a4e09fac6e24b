// What OUTSCALE's settings reader says about a Service, and what the Service would take from others.
import type { ManifestRules } from "../../cloud/manifest-rules.ts";
import { placement } from "../annotations/catalogue.ts";
import { readSettings } from "../annotations/settings.ts";

export const outscaleManifestRules: ManifestRules = (service) => {
  const { notices, holds, names, ips } = readSettings(service);
  const claims = [
    ...names.map((name) => ({
      key: `name ${name}`,
      what: `Annotation ${placement.name.key}: the name ${name}`,
      remedy: "Each Service needs load balancers of its own, and only a name's first 32 characters count.",
    })),
    ...ips.map((ip) => ({
      key: `ip ${ip}`,
      what: `Annotation ${placement.ips.key}: the public IP ${ip}`,
      remedy: "Give each Service its own.",
    })),
  ];
  return { notices, holds, claims };
};
