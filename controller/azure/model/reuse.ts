// Most plans see most of what the last one saw. A Service, a Node or a version of a resource is never changed, only
// replaced, so the same objects give the same result, and a function that remembers it is still pure.

/** Remembers `compute`'s result for as long as its argument lives. */
export function perObject<K extends object, T>(compute: (key: K) => T): (key: K) => T {
  const results = new WeakMap<K, T>();
  return (key) => {
    const known = results.get(key);
    if (known !== undefined || results.has(key)) return known as T;
    const result = compute(key);
    results.set(key, result);
    return result;
  };
}

/** Remembers one result for each key. `inputs` must hold all else that `compute` reads. */
export class Reuse<T> {
  readonly #last = new WeakMap<object, { readonly inputs: readonly unknown[]; readonly result: T }>();

  get(key: object, inputs: readonly unknown[], compute: () => T): T {
    const last = this.#last.get(key);
    if (last?.inputs.length === inputs.length && last.inputs.every((input, at) => input === inputs[at]))
      return last.result;
    const result = compute();
    this.#last.set(key, { inputs, result });
    return result;
  }
}
