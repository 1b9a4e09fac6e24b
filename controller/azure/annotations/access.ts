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

export function readAccess(reader: AnnotationReader, spec: ServiceSpec, internal: boolean): Access {
  const fromSpec = spec.sourceRanges.flatMap(
    (text) =>
      reader.parse("spec.loadBalancerSourceRanges", text.trim(), {
        type: narrowestRange,
        reason: "InvalidSourceRanges",
      }) ?? [],
  );
  const annotated = [access.ranges, access.sourceRanges].filter((annotation) => reader.get(annotation));
  const tags = [...new Set(reader.get(access.serviceTags))];
  if (fromSpec.length > 0 && annotated[0]) {
    reader.hold(
      `Both spec.loadBalancerSourceRanges and annotation ${annotated[0].key} are set. Keep one.`,
      "ConflictConfiguration",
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
    );
  }
  const denyAll = reader.get(access.denyAll) ?? false;
  if (denyAll && ranges.length === 0 && reader.holds.length === 0) {
    reader.warn(
      `Annotation ${access.denyAll.key} has no effect without source ranges. Add ${access.ranges.key}.`,
    );
  }
  if (reader.get(access.noSecurityRules)) return { sources: { IPv4: [], IPv6: [] }, denyOthers: false };

  const open = !internal && ranges.length === 0 && tags.length === 0;
  const sourcesFor = (family: Family) => {
    const own = ranges.filter((item) => item.family === family).map(formatCidr);
    return open ? [["Internet"]] : [...tags.map((tag) => [tag]), ...(own.length > 0 ? [own.sort()] : [])];
  };
  return {
    sources: { IPv4: sourcesFor("IPv4"), IPv6: sourcesFor("IPv6") },
    denyOthers: denyAll && ranges.length > 0,
  };
}
