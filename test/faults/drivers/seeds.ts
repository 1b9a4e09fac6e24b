/** Whether this is the long run of `make soak`. */
export const SOAK = Boolean(process.env.SOAK);

export type Random = ReturnType<typeof seededRandom>;

/**
 * The seeds for a test: FAULT_SEED if it is set, else fixed ones in CI and new ones in each soak. Put the
 * seed in the test's name. It fixes every choice that the test makes, but not the controller's timing.
 */
export function seeds(quick: number, long: number): number[] {
  if (process.env.FAULT_SEED) return [Number(process.env.FAULT_SEED)];
  const first = SOAK ? Date.now() % 1_000_000_000 : 1;
  return Array.from({ length: SOAK ? long : quick }, (_, at) => first + at);
}

export function seededRandom(seed: number) {
  let state = seed >>> 0;
  /** From 0 up to 1. */
  function fraction(): number {
    state = (state + 0x9e3779b9) >>> 0;
    let mixed = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  }
  const below = (limit: number) => Math.floor(fraction() * limit);
  return {
    below,
    chance: (probability: number) => fraction() < probability,
    pick: <T>(items: readonly T[]): T => items[below(items.length)],
    /** A stream of its own, for draws whose number depends on timing. */
    fork: () => seededRandom(below(2 ** 32)),
  };
}
