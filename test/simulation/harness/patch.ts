const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const DELETE_FROM = "$deleteFromPrimitiveList/";

/** A JSON merge patch, or a strategic one for the lists that the controller patches. `base` is not changed. */
export function patched(base, patch, strategic = false) {
  if (!isObject(patch)) return patch;
  const next = { ...base };
  for (const [key, value] of Object.entries(patch)) {
    if (value === undefined) continue;
    if (value === null) delete next[key];
    else if (strategic && key.startsWith(DELETE_FROM)) {
      const list = key.slice(DELETE_FROM.length);
      next[list] = next[list]?.filter((item) => !value.includes(item));
    } else if (strategic && key === "finalizers") next[key] = [...new Set([...(next[key] ?? []), ...value])];
    else if (strategic && key === "conditions") next[key] = value.reduce(withCondition, next[key] ?? []);
    else next[key] = patched(next[key], value, strategic);
  }
  return next;
}

function withCondition(conditions, change) {
  const old = conditions.find(({ type }) => type === change.type);
  if (change.$patch === "delete") return conditions.filter((item) => item !== old);
  return old
    ? conditions.map((item) => (item === old ? patched(old, change) : item))
    : [...conditions, change];
}
