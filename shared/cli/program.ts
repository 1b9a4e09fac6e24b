// How a command starts and ends: its command line, signals, errors and exit code.
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { setMaxListeners } from "node:events";
import manifest from "../../package.json" with { type: "json" };
import { describeError, UsageError } from "../errors.ts";
import { CommandLineError, parseFlags, type FlagTable, type ParsedFlags } from "./flags.ts";
import type { Command } from "./help.ts";
import { printable, quote } from "../text.ts";

export const VERSION = `v${manifest.version}`;

const beforeDashes = (argv: readonly string[]) =>
  argv.includes("--") ? argv.slice(0, argv.indexOf("--")) : argv;

export function asksForHelp(argv: readonly string[]): boolean {
  return beforeDashes(argv).some((word) => /^(-h|--?help(=true)?)$/.test(word));
}

/** Undefined when --help or --version has been answered, and nothing is left to do. */
export async function readCommandLine<Table extends FlagTable>(
  command: Command<Table>,
  argv: readonly string[],
): Promise<ParsedFlags<Table> | undefined> {
  if (asksForHelp(argv)) {
    // Loaded late, because laying out text costs more memory than the rest of the agent's start.
    const { renderHelp } = await import("./help.ts");
    process.stdout.write(`${await renderHelp(command)}\n`);
    return undefined;
  }
  if (beforeDashes(argv).some((word) => /^--?version(=true|=raw)?$/.test(word))) {
    process.stdout.write(`${/^(kubectl )?\S+/.exec(command.name)?.[0] ?? ""} ${VERSION}\n`);
    return undefined;
  }
  const rest = argv.filter((word) => !/^--(help|version)=false$/.test(word));
  const { flags, positionals = [] } = command;
  return parseFlags(flags, rest, positionals.at(-1)?.includes("...") ? Infinity : positionals.length);
}

/** Resolves to the exit code. `signal` aborts at SIGTERM or SIGINT. */
export type Main = (argv: readonly string[], signal: AbortSignal) => Promise<number>;

const SHUTDOWN_LIMIT_MS = 10_000;
/** Windows has no SIGTERM: a console that closes, or Ctrl-Break, is how a program is asked to stop. */
const STOP_SIGNALS = ["SIGTERM", "SIGINT", ...(process.platform === "win32" ? ["SIGBREAK", "SIGHUP"] : [])];

/** Runs `main` and exits. `name` is the command's, which starts with its cloud: "azure-cloud-node-manager". */
export function runProgram(name: string, main: Main): void {
  const argv = process.argv.slice(2);
  const fail = (error: unknown) => {
    // Only a fault in the program deserves a stack.
    const isBug =
      error instanceof TypeError || error instanceof RangeError || error instanceof ReferenceError;
    const text = error instanceof UsageError ? error.message : describeError(error);
    const lines = (isBug ? (error.stack ?? text) : text).split("\n").map(printable);
    process.stderr.write(`${name}: ${lines.join("\n")}\n`);
    exit(error instanceof CommandLineError ? 2 : 1);
  };
  try {
    const sibling = siblingFor(name, argv);
    if (sibling) {
      createRequire(sibling)(sibling);
      return;
    }
  } catch (error) {
    fail(error);
    return;
  }

  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  for (const signal of STOP_SIGNALS) {
    process.on(signal, () => {
      if (stop.signal.aborted) process.exit(1);
      stop.abort();
      setTimeout(() => process.exit(1), SHUTDOWN_LIMIT_MS);
    });
  }
  // A reader such as `head` may close the pipe early.
  process.stdout.on("error", () => undefined);
  process.on("uncaughtException", fail);
  main(argv, stop.signal).then(exit, (error: unknown) => {
    if (stop.signal.aborted && error instanceof Error && error.name === "AbortError") exit(0);
    else fail(error);
  });
}

/** Idle connections would keep the process alive, so it is ended as soon as its output has drained. */
function exit(code: number): void {
  process.stdout.write("", () => process.stderr.write("", () => process.exit(code)));
}

/** The last --cloud-provider, in lower case. "external" is the kubelet's value, often copied from there, and names none. */
export function wantedProvider(argv: readonly string[]): string | undefined {
  const at = argv.findLastIndex((word) => /^--?cloud[-_]provider(=|$)/.test(word));
  if (at < 0) return undefined;
  const wanted = (/=(.*)/s.exec(argv[at] ?? "")?.[1] ?? argv[at + 1] ?? "").toLowerCase();
  return wanted === "external" ? undefined : wanted;
}

/** Each bundle holds one cloud's code, so --cloud-provider picks a bundle. */
function siblingFor(name: string, argv: readonly string[]): string | undefined {
  const wanted = wantedProvider(argv);
  const suffix = name.slice(name.indexOf("-"));
  if (wanted === undefined || wanted + suffix === name) return undefined;
  // A single-file executable has no folder of bundles.
  const script = process.argv[1] ?? "";
  const folder = existsSync(script) ? dirname(realpathSync(script)) : undefined;
  const files =
    folder && existsSync(folder) ? readdirSync(folder).filter((file) => file.endsWith(suffix)) : [];
  if (folder && files.includes(wanted + suffix)) return join(folder, wanted + suffix);
  const installed = new Set([name, ...files]);
  const clouds = [...installed].map((file) => file.slice(0, -suffix.length));
  throw new CommandLineError([`--cloud-provider is ${quote(wanted)}, but must be ${clouds.join(" or ")}`]);
}
