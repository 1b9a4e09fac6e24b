// One round of fresh reads about many machines. Callers ask for one thing at a time; what is asked for
// together is answered by one list.
import type { VirtualMachineProperties, VirtualMachineScaleSetVMProperties } from "@azure/arm-compute";
import { ArmError, type Arm, type ArmResource, type Query } from "../../../shared/azure/arm/arm.ts";
import { collectionOf, keyOf, parentOf, type MachineRef } from "../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../shared/cidr.ts";
import { pause, systemClock, type Clock } from "../../../shared/time.ts";
import { primaryOf, type NetworkInterface, type Ref, type VirtualMachine } from "../model/resources.ts";

/** Up to this many, reading each costs less than paging through all its siblings. */
const FEW = 2;

export const WITH_INSTANCE_VIEW = { $expand: "instanceView" };

export type Machine = VirtualMachine & {
  readonly properties: Pick<
    VirtualMachineProperties | VirtualMachineScaleSetVMProperties,
    "osProfile" | "instanceView"
  >;
};

export type MachineInterface = NetworkInterface & {
  readonly properties: { readonly networkSecurityGroup?: Ref; readonly enableIPForwarding?: boolean };
};

/** The role in the Go provider's docs may read an instance's interfaces, and not list a whole scale set's. */
const unlistable = new WeakMap<Arm, Set<string>>();

/** Undefined if the identity's role does not cover it. */
export function unlessForbidden<T>(read: Promise<T>): Promise<T | undefined> {
  return read.catch((error: unknown) => {
    if (error instanceof ArmError && error.status === 403) return undefined;
    throw error;
  });
}

export function addressesOf(nic: NetworkInterface | undefined): string[] {
  const configurations = nic?.properties.ipConfigurations ?? [];
  return configurations.flatMap(({ properties }) => properties.privateIPAddress ?? []).map(canonicalAddress);
}

export class BatchReader {
  readonly #arm: Arm;
  readonly #signal: AbortSignal;
  readonly #clock: Clock;
  #asking: Promise<void> | undefined;
  readonly #lists = new Map<string, Promise<unknown>>();
  readonly #indexes = new Map<string, Promise<unknown>>();
  readonly #demand = new Map<string, number>();

  constructor(arm: Arm, signal: AbortSignal, clock = systemClock) {
    this.#clock = clock;
    this.#arm = arm;
    this.#signal = signal;
  }

  /** Undefined if the collection's group or parent is absent. */
  list<T>(collection: string, query?: Query): Promise<T[] | undefined> {
    return once(this.#lists, keyOf(collection) + JSON.stringify(query), () =>
      this.#arm.list<T>(collection, this.#signal, query),
    );
  }

  /** Undefined if it is absent, or missing from its collection's list. */
  async read<T extends ArmResource>(id: string, query?: Query): Promise<T | undefined> {
    const collection = collectionOf(id);
    if (await this.#isRare(collection)) return this.#arm.get<T>(id, this.#signal, query);
    return (await this.#index<T>(collection, (item) => item.id, query)).get(keyOf(id))?.[0];
  }

  /** Undefined if the machine is absent. */
  async primaryInterface(machine: MachineRef): Promise<MachineInterface | undefined> {
    if (machine.kind === "vm") {
      const vm = await this.read<Machine>(machine.id);
      const reference = primaryOf(vm?.properties.networkProfile?.networkInterfaces);
      return reference && this.read<MachineInterface>(reference.id);
    }
    const all = `${machine.scaleSetId}/networkInterfaces`;
    if (!(await this.#isRare(all)) && !unlistable.get(this.#arm)?.has(keyOf(machine.group))) {
      const index = await unlessForbidden(this.#index<MachineInterface>(all, ({ id }) => parentOf(id)));
      if (index) return primaryOf(index.get(keyOf(machine.id)));
      unlistable.set(this.#arm, (unlistable.get(this.#arm) ?? new Set<string>()).add(keyOf(machine.group)));
    }
    return primaryOf(await this.list<MachineInterface>(`${machine.id}/networkInterfaces`));
  }

  async #isRare(collection: string): Promise<boolean> {
    const key = keyOf(collection);
    this.#demand.set(key, (this.#demand.get(key) ?? 0) + 1);
    await (this.#asking ??= pause(0, this.#signal, this.#clock).finally(() => (this.#asking = undefined)));
    return (this.#demand.get(key) ?? 0) <= FEW;
  }

  #index<T>(collection: string, idOf: (item: T) => string, query?: Query): Promise<Map<string, T[]>> {
    return once(this.#indexes, keyOf(collection) + JSON.stringify(query), async () =>
      Map.groupBy((await this.list<T>(collection, query)) ?? [], (item) => keyOf(idOf(item))),
    );
  }
}

function once<T>(started: Map<string, Promise<unknown>>, key: string, start: () => Promise<T>): Promise<T> {
  const result = (started.get(key) as Promise<T> | undefined) ?? start();
  started.set(key, result);
  return result;
}
