import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { basename, delimiter, dirname } from "node:path";
import { CLOSED_URL } from "./ports.ts";
import { adopt, tempDir } from "./reaper.ts";
import { until } from "./wait.ts";

export type ProcessOptions = { env?: Record<string, string | undefined>; cwd?: string; uid?: number };
export type Process = ReturnType<typeof startProcess>;

let home: string | undefined;

/** No credentials, proxies or kubeconfig of the developer's, and every metadata address on a closed port. */
function cleanEnvironment() {
  return {
    PATH: [dirname(process.execPath), process.env.PATH].join(delimiter),
    HOME: (home ??= tempDir("home")),
    IMDS_ENDPOINT: CLOSED_URL,
    AZURE_POD_IDENTITY_AUTHORITY_HOST: CLOSED_URL,
  };
}

/** Starts a child that cannot outlive this process. `env` is laid over a clean environment. */
export function startProcess(file: string, args: string[] = [], { env, ...options }: ProcessOptions = {}) {
  const child = spawn(file, args, {
    ...options,
    env: { ...cleanEnvironment(), ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  adopt(child);

  const text = { stdout: "", stderr: "", log: "" };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (chunk) => {
      text[stream] += chunk;
      text.log += chunk;
    });
  }
  child.on("error", (error) => (text.log += `${error.message}\n`));

  const ended = new AbortController();
  const exited = new Promise<{ code: number | null; signal: string | null }>((resolve) =>
    child.once("close", (code, signal) => {
      ended.abort(new Error(`${basename(file)} ended with ${signal ?? `code ${code}`}`));
      resolve({ code, signal });
    }),
  );

  /** Like `until`, but gives up when the process ends, and shows the end of its log. */
  async function waitFor<T>(what: string, probe: () => T | Promise<T>, options = {}) {
    try {
      return await until(what, probe, { ...options, signal: ended.signal });
    } catch (error) {
      const last = await Promise.try(probe).catch(() => undefined);
      if (last) return last;
      throw new Error(`No ${what}. ${error.message}\n${text.log.slice(-4000)}`, { cause: error });
    }
  }

  return {
    pid: child.pid,
    exited,
    running: () => !ended.signal.aborted,
    stdout: () => text.stdout,
    stderr: () => text.stderr,
    /** Both streams, as they arrived. */
    log: () => text.log,
    waitFor,
    waitForLog: (pattern: string | RegExp, options = {}) =>
      waitFor(
        `log line ${pattern}`,
        () => (typeof pattern === "string" ? text.log.includes(pattern) : text.log.match(pattern)),
        options,
      ),
    /** Sends a signal and returns at once: for SIGSTOP and SIGCONT. */
    signal: (name: NodeJS.Signals) => void child.kill(name),
    stop(name: NodeJS.Signals = "SIGKILL") {
      child.kill(name);
      return exited;
    },
    usage: () => usageOf(child.pid),
  };
}

/** Runs a child to its end. */
export async function runProcess(file: string, args: string[] = [], options: ProcessOptions = {}) {
  const child = startProcess(file, args, options);
  return { ...(await child.exited), stdout: child.stdout(), stderr: child.stderr(), log: child.log() };
}

/** Runs a child that has to succeed, and returns its standard output. */
export async function outputOf(file: string, args: string[] = [], options: ProcessOptions = {}) {
  const { code, stdout, log } = await runProcess(file, args, options);
  if (code !== 0) throw new Error(`${basename(file)} ${args.join(" ")} failed:\n${log}`);
  return stdout;
}

/** Linux only. */
function usageOf(pid) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const mebibytes = (field) => parseInt(status.slice(status.indexOf(field) + field.length)) / 1024;
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [userTicks, systemTicks] = stat.slice(stat.lastIndexOf(")")).split(" ").slice(12).map(Number);
  return {
    rssMiB: mebibytes("VmRSS:"),
    peakMiB: mebibytes("VmHWM:"),
    anonymousMiB: mebibytes("RssAnon:"),
    cpuSeconds: (userTicks + systemTicks) / 100,
  };
}
