export type Random = ReturnType<typeof seededRandom>;

/** Each `purpose` is a stream of its own, so that leaving a step out disturbs the others' draws less. */
export function seededRandom(seed: number, purpose = "") {
  let state = [...purpose].reduce((sum, letter) => Math.imul(sum, 31) + letter.charCodeAt(0), mix(seed));
  /** From 0 up to 1. */
  const fraction = () => mix((state = (state + 0x9e3779b9) >>> 0)) / 2 ** 32;
  const below = (limit: number) => Math.floor(fraction() * limit);
  const hex = (digits: number) => Array.from({ length: digits }, () => below(16).toString(16)).join("");
  return {
    fraction,
    below,
    between: (least: number, most: number) => least + below(most - least + 1),
    chance: (probability: number) => fraction() < probability,
    pick: <T>(items: readonly T[]): T => items[below(items.length)],
    /** A key of `weights`. */
    weighted(weights: Record<string, number>): string {
      const entries = Object.entries(weights);
      let left = fraction() * entries.reduce((sum, [, weight]) => sum + weight, 0);
      return entries.find(([, weight]) => (left -= weight) < 0)[0];
    },
    uuid: () => [8, 4, 4, 4, 12].map(hex).join("-"),
  };
}

function mix(value: number): number {
  let mixed = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) >>> 0;
}
