// Reading a scope. Only a definite 404 gives an empty result; anything else throws.
import { ArmError, type Arm, type ArmResource } from "../../../shared/azure/arm/arm.ts";
import type { Clock } from "../../../shared/time.ts";
import { keyOf, collectionOf } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import { listOf, type ReadTarget } from "../model/read-targets.ts";
import type { CacheEntry } from "../plan/types.ts";

/** Up to this many, reading each costs less than listing all its siblings. */
const FEW = 3;
/** A third of Azure's budget for a scale set's lists, which the autoscaler draws on too. */
const LISTS = { burst: 10, refillMs: 18_000 };

type Items = Map<string, ArmResource>;

export class Fetcher {
  readonly #arm: Arm;
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  readonly #asked = new Map<string, { count: number; readonly list: Promise<Items | undefined> }>();
  /** By collection, when its budget of lists is full again. */
  readonly #refilledAt = new Map<string, number>();

  constructor({ arm, clock }: { arm: Arm; clock: Clock }, signal: AbortSignal) {
    this.#arm = arm;
    this.#clock = clock;
    this.#signal = signal;
  }

  async read(scope: ReadTarget): Promise<Items> {
    const item = scope.listable ? (await this.#shareList(scope))?.get(keyOf(scope.id)) : undefined;
    // A list can lag, so it never proves that a resource is absent.
    return item ? new Map([[keyOf(scope.id), item]]) : this.#fetch(scope);
  }

  /** One list for all that are asked for in the same turn, if they are many and the budget allows it. */
  #shareList({ id, query }: ReadTarget): Promise<Items | undefined> {
    const key = keyOf(collectionOf(id));
    const asked = this.#asked.get(key) ?? {
      count: 0,
      list: Promise.resolve().then((): Promise<Items> | undefined => {
        this.#asked.delete(key);
        const now = this.#clock.now();
        const refilledAt = Math.max(this.#refilledAt.get(key) ?? now, now) + LISTS.refillMs;
        if (asked.count <= FEW || refilledAt - now > LISTS.burst * LISTS.refillMs) return undefined;
        this.#refilledAt.set(key, refilledAt);
        return this.#fetch(listOf(collectionOf(id), query));
      }),
    };
    this.#asked.set(key, asked);
    asked.count++;
    return asked.list;
  }

  async #fetch({ id, list, query }: ReadTarget): Promise<Items> {
    type Reply = Omit<ArmResource, "id" | "properties"> & Partial<ArmResource>;
    const found = list
      ? await this.#arm.list<Reply>(id, this.#signal, query)
      : [(await this.#arm.get<Reply>(id, this.#signal, query)) ?? []].flat();
    return new Map(
      (found ?? []).map((item) => [
        keyOf(list ? (item.id ?? id) : id),
        { ...item, id: item.id ?? id, properties: item.properties ?? {} },
      ]),
    );
  }
}

export function readError(error: unknown, asOf: number): NonNullable<CacheEntry["error"]> {
  return {
    asOf,
    status: error instanceof ArmError ? error.status : undefined,
    message: describeError(error),
  };
}
