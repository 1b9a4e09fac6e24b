import { CLOSED_URL, startCommand, startProcess } from "../support/harness/index.ts";

/** Starts the program that is being measured. */
export type Subject = (args: string[], env: Record<string, string>) => ReturnType<typeof startProcess>;

/** Figures by their label, which ends with the unit. */
export type Figures = Record<string, number>;

export function ours(command: string): Subject {
  return (args, env) => startCommand(command, args, { env });
}

/** `line` is a shell command. It replaces the shell, so that the memory and signals are its own. */
export function theirs(line: string): Subject {
  // Keeps a program that ignores our endpoints, but not proxies, on this machine.
  const fence = { HTTP_PROXY: CLOSED_URL, HTTPS_PROXY: CLOSED_URL, NO_PROXY: "127.0.0.1,localhost" };
  return (args, env) =>
    startProcess("sh", ["-c", `exec env ${line} "$@"`, "sh", ...args], { env: { ...fence, ...env } });
}

export async function secondsFor(action: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** Runs `measure` several times, one after another, and gives the median of each figure. */
export async function medians(runs: number, measure: (run: number) => Promise<Figures>): Promise<Figures> {
  const all = [];
  for (let run = 0; run < runs; run++) all.push(await measure(run));
  const median = (label) => all.map((figures) => figures[label]).sort((a, b) => a - b)[runs >> 1];
  return Object.fromEntries(Object.keys(all[0]).map((label) => [label, median(label)]));
}

/** Puts what the figures are about before each label. */
export function about(topic: string, figures: Figures): Figures {
  return Object.fromEntries(Object.entries(figures).map(([label, value]) => [`${topic}: ${label}`, value]));
}
