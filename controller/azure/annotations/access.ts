// Who may reach a Service.
import { aggregate, formatCidr, type Family } from "../../../shared/cidr.ts";
import type { ServiceSpec } from "../../cluster/service.ts";
import type { AnnotationReader } from "../../annotations/reader.ts";
import { narrowestRange } from "../../annotations/values.ts";
import { LIMITS } from "../model/limits.ts";
import { access } from "./catalogue.ts";

export interface Access {
  /** The sources of each allow rule: one rule for each service tag, and one for all the family's ranges. */
  readonly sources: Readonly<Record<Family, readonly (readonly string[])[]>>;
  readonly denyOthers: boolean;
}

const SPEC_RANGES = { key: "spec.loadBalancerSourceRanges", limitsExposure: true };

/** The settings that together say which sources are admitted. */
export const SOURCE_SETTINGS = [
  SPEC_RANGES,
  access.ranges,
  access.sourceRanges,
  access.serviceTags,
  access.noSecurityRules,
];

export const INTERNET = "Internet";

export function readAccess(reader: AnnotationReader, spec: ServiceSpec, internal: boolean): Access {
  const rule = { ...SPEC_RANGES, type: narrowestRange, reason: "InvalidSourceRanges" };
  const fromSpec = spec.sourceRanges.flatMap((text) => reader.parse(rule.key, text.trim(), rule) ?? []);
  const annotated = [access.ranges, access.sourceRanges].filter((annotation) => reader.get(annotation));
  const tags = [...new Set(reader.get(access.serviceTags))];
  if (fromSpec.length > 0 && annotated[0]) {
    reader.hold(
      `Both spec.loadBalancerSourceRanges and annotation ${annotated[0].key} are set. Keep one.`,
      "ConflictConfiguration",
      SPEC_RANGES,
    );
  } else if (fromSpec.length > 0 && tags.length > 0) {
    reader.warn(
      `spec.loadBalancerSourceRanges makes kube-proxy drop traffic from the service tags of ${access.serviceTags.key}. ` +
        `Move the ranges to annotation ${access.ranges.key}.`,
      "ConflictConfiguration",
    );
  }

  const ranges = aggregate([...fromSpec, ...annotated.flatMap((annotation) => reader.get(annotation) ?? [])]);
  if (ranges.length > LIMITS.securityAddresses) {
    reader.hold(
      `The Service has ${ranges.length} source ranges, and a security group holds ${LIMITS.securityAddresses}. Use fewer, wider ranges.`,
      "InvalidSourceRanges",
      SPEC_RANGES,
    );
  }
  const denyAll = reader.get(access.denyAll) ?? false;
  if (denyAll && ranges.length === 0 && !reader.unclear) {
    reader.warn(
      `Annotation ${access.denyAll.key} has no effect without source ranges. Add ${access.ranges.key}.`,
    );
  }
  if (reader.get(access.noSecurityRules)) return { sources: { IPv4: [], IPv6: [] }, denyOthers: false };

  const open = !internal && ranges.length === 0 && tags.length === 0;
  const blank = [access.ranges, access.sourceRanges, access.serviceTags].find(
    ({ key }) => spec.annotations[key]?.trim() === "",
  );
  if (open && blank && !reader.unclear) {
    reader.warn(
      `Annotation ${blank.key} is blank, so the Service is open to the internet. List the sources, or remove it.`,
      blank.reason,
    );
  }
  const sourcesFor = (family: Family) => {
    const own = ranges.filter((item) => item.family === family).map(formatCidr);
    return open ? [[INTERNET]] : [...tags.map((tag) => [tag]), ...(own.length > 0 ? [own.sort()] : [])];
  };
  return {
    sources: { IPv4: sourcesFor("IPv4"), IPv6: sourcesFor("IPv6") },
    denyOthers: denyAll && ranges.length > 0,
  };
}
