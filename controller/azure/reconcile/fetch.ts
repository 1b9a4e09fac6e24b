import { ArmError, type Arm, type ArmResource } from "../../../shared/azure/arm/arm.ts";
import { keyOf } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import type { CacheEntry } from "../plan/types.ts";
import type { ReadTarget } from "../model/read-targets.ts";

/** Reads a scope. Only a definite 404 gives an empty result; anything else throws. */
export async function fetchScope(
  arm: Arm,
  { id, list, query }: ReadTarget,
  signal: AbortSignal,
): Promise<Map<string, ArmResource>> {
  type Reply = Omit<ArmResource, "id" | "properties"> & Partial<ArmResource>;
  const found = list
    ? await arm.list<Reply>(id, signal, query)
    : [(await arm.get<Reply>(id, signal, query)) ?? []].flat();
  return new Map(
    (found ?? []).map((item) => [
      keyOf(item.id ?? id),
      { ...item, id: item.id ?? id, properties: item.properties ?? {} },
    ]),
  );
}

export function readError(error: unknown, asOf: number): CacheEntry["error"] {
  return {
    asOf,
    status: error instanceof ArmError ? error.status : undefined,
    message: describeError(error),
  };
}
