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
  readonly choices?: readonly string[];
  /** A letter that stands for it: -o json, -o=json or -ojson. */
  readonly short?: string;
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
    choices,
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
  const { found, positionals, problems } = readWords(table, argv);
  const flags: Record<string, unknown> = {};
  for (const [name, { defaultValue, parse, expected, accumulates }] of Object.entries(table)) {
    const texts = found.get(name) ?? [defaultValue];
    for (const text of accumulates ? [texts.join(",")] : texts) {
      flags[name] = parse(text);
      if (flags[name] === undefined) problems.push(`--${name} is ${quote(text)}, but must be ${expected}`);
    }
  }
  for (const text of positionals.slice(maxPositionals)) {
    const hint = parseBool(text) === undefined ? "" : `. A switch takes its value after "=": --flag=${text}`;
    problems.push(`unexpected argument ${quote(text)}${hint}`);
  }
  if (problems.length > 0) throw new CommandLineError(problems);
  return { flags: flags as FlagValues<Table>, given: new Set(found.keys()), positionals };
}

export class CommandLineError extends UsageError {
  constructor(problems: readonly string[]) {
    super(`${UsageError.listing("bad command line", problems).message}\nRun with --help to see the flags.`);
  }
}

/** Put where Go knows that a name ends and yargs would not: after a switch, and in "-v5". No argument can hold it. */
const NAME_END = "=\0";

const GO_SYNTAX = {
  "boolean-negation": false,
  "camel-case-expansion": false,
  "dot-notation": false,
  "nargs-eats-options": true,
  "parse-numbers": false,
  "parse-positional-numbers": false,
  "short-option-groups": false,
  "strip-aliased": true,
};

function readWords(table: FlagTable, argv: readonly string[]) {
  const names = Object.keys(table);
  const alias: Record<string, string[]> = {};
  const nameOf = (typed: string) => {
    // Kubernetes programs take "_" for "-".
    const name = names.find((each) => each === typed.replaceAll("_", "-") || table[each]?.short === typed);
    if (name && name !== typed) (alias[name] ??= []).push(typed);
    return name;
  };
  const marked = argv.map((word) => {
    const name = nameOf(/^--?([^=]+)/.exec(word)?.[1] ?? "");
    if (name) return table[name]?.type === "bool" && !word.includes("=") ? word + NAME_END : word;
    const letter = /^-(v(?=\d)|[^-v](?=[^=]+$))/.exec(word)?.[1];
    return letter && nameOf(letter) ? `-${letter}${NAME_END}${word.slice(2)}` : word;
  });
  const unmark = (value: unknown) => {
    const text = String(value);
    return text.startsWith("\0") ? text.slice(1) || "true" : text.replace(NAME_END, "");
  };
  const narg = Object.fromEntries(names.map((name) => [name, 1]));
  const parsed = parseArguments.detailed(marked, { string: names, narg, alias, configuration: GO_SYNTAX });

  const { _: rest, ...given } = parsed.argv;
  const found = new Map<string, string[]>();
  const problems: string[] = [];
  for (const [name, values] of Object.entries(given)) {
    if (Object.hasOwn(table, name)) {
      found.set(name, [values].flat().map(unmark));
    } else {
      // Its value may be a secret, and is no second mistake.
      const guess = nearest(name.replaceAll("_", "-"), names, name.length > 2 ? undefined : 0);
      problems.push(`unknown flag ${quote(`--${name}`)}${guess ? `. Did you mean --${guess}?` : ""}`);
    }
  }
  // Only the last word can lack its value.
  if (parsed.error) problems.push(`--${nameOf(argv.at(-1)?.replace(/^--?/, "") ?? "") ?? ""} needs a value`);
  return { found, positionals: [rest].flat().map(unmark), problems };
}
