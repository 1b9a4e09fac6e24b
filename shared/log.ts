import { writeSync } from "node:fs";
import { pino, type Logger } from "pino";
import { printable } from "./text.ts";

export type { Logger };

export interface LogOptions {
  readonly format: "text" | "json";
  /** Kubernetes verbosity: debug from 3, trace from 5. */
  readonly verbosity: number;
}

export function createLogger({ format, verbosity }: LogOptions, write = writeToStderr): Logger {
  return pino(
    {
      level: verbosity >= 5 ? "trace" : verbosity >= 3 ? "debug" : "info",
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write: (line) => write(format === "json" ? line : asText(line)) },
  );
}

function writeToStderr(line: string): void {
  try {
    writeSync(2, line);
  } catch {
    // A full pipe: the stream queues what a direct write cannot.
    process.stderr.write(line);
  }
}

function asText(line: string): string {
  const { time, level, msg, ...fields } = JSON.parse(line) as Record<string, unknown>;
  const pairs = Object.entries(fields).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
  const head = `${String(time)} ${String(level).toUpperCase().padEnd(5)} ${String(msg)}`;
  return `${printable(head + pairs.join(""))}\n`;
}
