// Showing users' and clouds' text safely and briefly.

const UNPRINTABLE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** Escapes what could move a terminal's cursor, reorder a line or forge a log record. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (char) =>
    char === "\n" ? "\\n" : `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function truncate(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length - 3).toWellFormed()}...`;
}

/** A user's value as it appears inside a message. */
export function quote(value: string): string {
  return printable(JSON.stringify(truncate(value, 120)));
}

/** "a, b, c and 4 more". */
export function summarise(items: readonly string[], shown = 3): string {
  const rest = items.length - shown;
  return rest > 0 ? `${items.slice(0, shown).join(", ")} and ${rest} more` : items.join(", ");
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
