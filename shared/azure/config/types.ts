// The kinds of value in azure.json. Each reads what people write, and reports what it cannot read.
import { isRecord } from "../../json.ts";
import { nearest } from "../../spelling.ts";
import { quote } from "../../text.ts";

/** Where a value stands in the file, and where complaints about it go. */
export interface Place {
  readonly path: string;
  readonly problems: string[];
  readonly warnings: string[];
  /** An unknown key is a problem here, not a warning. */
  readonly strict?: boolean;
}

export interface Key<T> {
  readonly type: string;
  readonly defaultValue: T;
  /** Empty for a key that is accepted and has no effect. */
  readonly help: string;
  readonly fields?: KeyTable;
  /** Never called with null. A bad value is reported, and gives the default. */
  readonly read: (value: unknown, place: Place) => T;
}

export type KeyTable = Readonly<Record<string, Key<unknown>>>;

export type KeyValues<Table extends KeyTable> = {
  readonly [Name in keyof Table]: Table[Name]["defaultValue"];
};

const textOf = (value: unknown) =>
  typeof value === "string" || typeof value === "number" || typeof value === "boolean"
    ? String(value)
    : undefined;

const inside = (place: Place, step: string): Place => ({ ...place, path: place.path + step });

export function suggest(word: string, candidates: Iterable<string>): string {
  const guess = nearest(word, candidates);
  return guess ? `. Did you mean ${guess}?` : "";
}

function refuse<T>(place: Place, value: unknown, expected: string, defaultValue: T): T {
  const text = textOf(value);
  // Anything longer than a word may be a secret that slipped into the wrong place.
  const shown = text !== undefined && /^[\w .-]{0,24}$/.test(text) ? `, not ${quote(text)}` : "";
  place.problems.push(`${place.path} must be ${expected}${shown}`);
  return defaultValue;
}

/** Matches keys in any case, and fills in the presets. */
export function readKeys<Table extends KeyTable>(
  table: Table,
  record: Record<string, unknown>,
  place: Place,
): KeyValues<Table> {
  const keys = new Map(Object.entries(table).map((entry) => [entry[0].toLowerCase(), entry]));
  const values = Object.fromEntries(
    Object.entries(table).map(([name, { defaultValue }]) => [name, defaultValue]),
  );
  const prefix = place.path && `${place.path}.`;
  const seen = new Set<string>();
  for (const [typed, value] of Object.entries(record)) {
    const [name, key] = keys.get(typed.trim().toLowerCase()) ?? [];
    if (value === null) continue;
    if (name === undefined || !key) {
      const shown = /^[$\w. /-]{1,64}$/.test(typed) ? quote(prefix + typed) : "with an odd name";
      const hint = suggest(typed, Object.keys(table));
      if (place.strict)
        place.problems.push(
          `the key ${shown} is unknown${hint || `. Use ${Object.keys(table).join(" or ")}`}`,
        );
      else place.warnings.push(`The unknown key ${shown} is ignored${hint}`);
      continue;
    }
    if (seen.has(name)) place.warnings.push(`${prefix}${name} is given twice. The last one counts`);
    seen.add(name);
    values[name] = key.read(value, { ...place, path: prefix + name });
  }
  return values as KeyValues<Table>;
}

export const key = {
  string: (help: string, defaultValue = ""): Key<string> => ({
    type: "string",
    defaultValue,
    help,
    read: (value, place) => (textOf(value)?.trim() ?? refuse(place, value, "text", "")) || defaultValue,
  }),

  /** Text in which spaces count. */
  verbatim: (help: string): Key<string> => ({
    ...key.string(help),
    read: (value, place) => textOf(value) ?? refuse(place, value, "text", ""),
  }),

  bool: (help: string, defaultValue = false): Key<boolean> => ({
    type: "bool",
    defaultValue,
    help,
    read: (value, place) => {
      const text = textOf(value)?.trim().toLowerCase();
      if (text === "") return defaultValue;
      if (["true", "yes", "y", "on"].includes(text ?? "")) return true;
      if (["false", "no", "n", "off"].includes(text ?? "")) return false;
      return refuse(place, value, "true or false", defaultValue);
    },
  }),

  /** 0 selects the default. */
  int: (help: string, defaultValue: number, max = 1_000_000): Key<number> => ({
    type: "int",
    defaultValue,
    help,
    read: (value, place) => {
      const number = Number(textOf(value));
      return Number.isInteger(number) && number >= 0 && number <= max
        ? number || defaultValue
        : refuse(place, value, `a whole number from 0 to ${max}`, defaultValue);
    },
  }),

  /** The first choice is the default. With `otherwise`, any other text means that, and only warns. */
  choice: <const T extends string>(
    choices: readonly [T, ...T[]],
    help: string,
    otherwise?: NoInfer<T>,
  ): Key<T> => ({
    type: choices.filter(Boolean).join(", "),
    defaultValue: choices[0],
    help,
    read: (value, place) => {
      const text = textOf(value)?.trim();
      const found = text === "" ? choices[0] : choices.find((c) => c.toLowerCase() === text?.toLowerCase());
      if (found !== undefined) return found;
      const named = choices.filter(Boolean);
      const complaints: string[] = [];
      refuse({ ...place, problems: complaints }, value, named.join(" or "), undefined);
      const effect = otherwise === undefined ? "" : `. It is taken as ${otherwise || "unset"}`;
      (otherwise === undefined ? place.problems : place.warnings).push(
        complaints.join() + effect + suggest(text ?? "", named),
      );
      return otherwise ?? choices[0];
    },
  }),

  map: (help: string): Key<Readonly<Record<string, string>>> => ({
    type: "map",
    defaultValue: {},
    help,
    read: (value, place) =>
      isRecord(value)
        ? Object.fromEntries(
            Object.entries(value).map(([name, item]) => [
              name,
              textOf(item ?? "") ?? refuse(inside(place, `[${quote(name)}]`), item, "text", ""),
            ]),
          )
        : refuse(place, value, "a map of names to text", {}),
  }),

  object: <Table extends KeyTable>(
    fields: Table,
    help: string,
    { strict = false } = {},
  ): Key<KeyValues<Table> | undefined> => ({
    type: "object",
    defaultValue: undefined,
    help,
    fields,
    read: (value, place) =>
      isRecord(value)
        ? readKeys(fields, value, { ...place, strict })
        : refuse(place, value, "an object", undefined),
  }),

  list: <T>(item: Key<T | undefined>, help: string): Key<readonly T[]> => ({
    type: "list",
    defaultValue: [],
    help,
    fields: item.fields,
    read: (value, place) =>
      Array.isArray(value)
        ? value.flatMap((entry: unknown, at) => item.read(entry ?? "", inside(place, `[${at}]`)) ?? [])
        : refuse(place, value, "a list", []),
  }),

  ignored: (...names: string[]): KeyTable =>
    Object.fromEntries(
      names.map((name) => [name, { type: "", defaultValue: undefined, help: "", read: () => undefined }]),
    ),
};
