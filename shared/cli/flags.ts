// Command lines in Go's syntax. Flags are data, so that parsing, --help and the reference page agree.
import parseArguments from "yargs-parser";
import { UsageError } from "../errors.ts";
import { nearest } from "../spelling.ts";
import { quote } from "../text.ts";

export interface Flag<T> {
  readonly type: string;
  /** The default, as a user would type it. */
  readonly defaultValue: string;
  readonly help: string;
  /** Completes "must be ...". */
  readonly expected: string;
  /** Undefined for a bad value. */
  readonly parse: (text: string) => T | undefined;
  /** Repeats are joined by commas. For any other flag the last one wins. */
  readonly accumulates?: boolean;
  /** Accepted only so that the Go programs' command lines keep working. */
  readonly ignored?: boolean;
}

export type FlagTable = Readonly<Record<string, Flag<unknown>>>;

export type FlagValues<Table extends FlagTable> = {
  readonly [Name in keyof Table]: Table[Name] extends Flag<infer T> ? T : never;
};

export interface ParsedFlags<Table extends FlagTable> {
  readonly flags: FlagValues<Table>;
  /** The names that were on the command line. */
  readonly given: ReadonlySet<string>;
  readonly positionals: readonly string[];
}

const UNIT_MS = { ns: 1e-6, us: 1e-3, µs: 1e-3, μs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 36e5 };
const DURATION_PART = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)/gy;

/** A Go duration such as "1h30m", in milliseconds. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.replace(/^[-+]/, "");
  if (unsigned === "0") return 0;
  let total = 0;
  let length = 0;
  for (const [part, amount, unit] of unsigned.matchAll(DURATION_PART)) {
    total += Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS];
    length += part.length;
  }
  // Go's durations end at 2^63 nanoseconds.
  if (length === 0 || length < unsigned.length || total > 2 ** 63 / 1e6) return undefined;
  return text.startsWith("-") ? -total : total;
}

function parseBool(text: string): boolean | undefined {
  if (/^(1|t|T|true|True|TRUE)$/.test(text)) return true;
  return /^(0|f|F|false|False|FALSE)$/.test(text) ? false : undefined;
}

const within = (value: number | undefined, min: number, max: number) =>
  value !== undefined && value >= min && value <= max ? value : undefined;

export const flag = {
  string: (defaultValue: string, help: string): Flag<string> => ({
    type: "string",
    defaultValue,
    help,
    expected: "text",
    parse: (text) => text,
  }),

  bool: (defaultValue: boolean, help: string): Flag<boolean> => ({
    type: "bool",
    defaultValue: String(defaultValue),
    help,
    expected: "true or false",
    parse: parseBool,
  }),

  int: (defaultValue: number, help: string, { min = 0, max = Infinity } = {}): Flag<number> => ({
    type: "int",
    defaultValue: String(defaultValue),
    help,
    expected: `a whole number${max < Infinity ? ` from ${min} to ${max}` : min > -Infinity ? `, ${min} or more` : ""}`,
    parse: (text) => (/^[-+]?\d{1,15}$/.test(text) ? within(Number(text), min, max) : undefined),
  }),

  float: (defaultValue: number, help: string, { min = 0 } = {}): Flag<number> => ({
    type: "number",
    defaultValue: String(defaultValue),
    help,
    expected: `a number${min > -Infinity ? `, ${min} or more` : ""}`,
    parse: (text) => (text.trim() === "" ? undefined : within(Number(text), min, Number.MAX_VALUE)),
  }),

  /** Its value is in milliseconds. A period needs `positive`, or its loop would spin. */
  duration: (defaultValue: string, help: string, { positive = false } = {}): Flag<number> => ({
    type: "duration",
    defaultValue,
    help,
    expected: `a duration${positive ? " above zero" : ""} with a unit, such as 90s, 5m or 1h30m`,
    parse: (text) => within(parseDuration(text), positive ? 1 : 0, Infinity),
  }),

  choice: <const T extends string>(choices: readonly [T, ...T[]], help: string): Flag<T> => ({
    type: choices.join("|"),
    defaultValue: choices[0],
    help,
    expected: choices.join(" or "),
    parse: (text) => choices.find((choice) => choice === text),
  }),

  list: (defaultValue: string, help: string): Flag<readonly string[]> => ({
    type: "list",
    defaultValue,
    help,
    expected: "a comma-separated list",
    parse: (text) => text.split(",").flatMap((item) => item.trim() || []),
    accumulates: true,
  }),

  /** Flags of one type that have no effect. Their values are still checked. */
  ignored: (type: "string" | "bool" | "int" | "duration", ...names: string[]): FlagTable => {
    const kind = {
      string: flag.string("", ""),
      bool: flag.bool(false, ""),
      int: flag.int(0, ""),
      duration: flag.duration("0", ""),
    }[type];
    return Object.fromEntries(names.map((name) => [name, { ...kind, ignored: true }]));
  },
};

/** Throws one error that lists every unknown flag, bad value and surplus argument. */
export function parseFlags<Table extends FlagTable>(
  table: Table,
  argv: readonly string[],
  maxPositionals = 0,
): ParsedFlags<Table> {
  const names = Object.keys(table);
  const { known, problems } = screen(table, argv);
  const { _: rest, ...found } = parseArguments(known, {
    string: names,
    narg: Object.fromEntries(names.map((name) => [name, 1])),
    configuration: {
      "boolean-negation": false,
      "camel-case-expansion": false,
      "dot-notation": false,
      "nargs-eats-options": true,
      "parse-numbers": false,
      "parse-positional-numbers": false,
    },
  });

  const flags: Record<string, unknown> = {};
  for (const [name, { defaultValue, parse, expected, accumulates }] of Object.entries(table)) {
    const texts = [(found[name] as string | string[] | undefined) ?? defaultValue].flat();
    for (const text of accumulates ? [texts.join(",")] : texts) {
      flags[name] = parse(text);
      if (flags[name] === undefined) problems.push(`--${name} is ${quote(text)}, but must be ${expected}`);
    }
  }
  const positionals = rest.map(String);
  for (const text of positionals.slice(maxPositionals)) {
    const hint = parseBool(text) === undefined ? "" : `. A switch takes its value after "=": --flag=${text}`;
    problems.push(`unexpected argument ${quote(text)}${hint}`);
  }
  if (problems.length > 0) throw new CommandLineError(problems);
  return { flags: flags as FlagValues<Table>, given: new Set(Object.keys(found)), positionals };
}

export class CommandLineError extends UsageError {
  constructor(problems: readonly string[]) {
    super(`${UsageError.listing("bad command line", problems).message}\nRun with --help to see the flags.`);
  }
}

/** Sets unknown flags aside, and spells out what yargs would read differently from Go: switches and "-v5". */
function screen(table: FlagTable, argv: readonly string[]) {
  const known: string[] = [];
  const problems: string[] = [];
  const rest = [...argv];
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    if (word === "--") return { known: [...known, word, ...rest], problems };
    const [, typed, inline] = /^--?(?=.)([^=]*)(?:=(.*))?$/s.exec(word.replace(/^-v(?=\d)/, "-v=")) ?? [];
    // Kubernetes programs take "_" for "-".
    const name = typed?.replaceAll("_", "-");
    if (name === undefined) {
      known.push(word);
    } else if (Object.hasOwn(table, name)) {
      const value = inline ?? (table[name]?.type === "bool" ? "true" : rest.shift());
      if (value === undefined) problems.push(`--${name} needs a value`);
      else known.push(`--${name}`, value);
    } else {
      const guess = nearest(name, Object.keys(table), name.length > 2 ? undefined : 0);
      problems.push(`unknown flag ${quote(`--${name}`)}${guess ? `. Did you mean --${guess}?` : ""}`);
      // Its value may be a secret, and is no second mistake.
      if (inline === undefined && rest[0]?.startsWith("-") === false) rest.shift();
    }
  }
  return { known, problems };
}
