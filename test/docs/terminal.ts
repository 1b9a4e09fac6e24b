// A reader's terminal, in which a page's commands are typed in their order.
import { chmodSync, mkdirSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { commandPath, ROOT, startProcess, tempDir, tempFile, toolPath } from "../support/harness/index.ts";
import { SHOWN } from "./shown.ts";

/** Its effect is on the shell, so it is typed again before each later command. */
const SETS_STATE = /^(\w+=\(|export )/;

/** The sample's lines must come in this order. "…" and "..." stand for anything, and padding may differ. */
function expectOutput(actual: string, shown: string[]) {
  const squeeze = (line) => line.replace(/ +/g, " ").trim();
  let rest = actual.split("\n").map(squeeze);
  for (const line of shown.map(squeeze)) {
    const pattern = new RegExp(
      `^${line
        .split(/…|\.\.\./)
        .map(RegExp.escape)
        .join(".*")}$`,
    );
    const at = rest.findIndex((candidate) => pattern.test(candidate));
    expect(at, `the page shows "${line}", and the command printed:\n${actual}`).not.toBe(-1);
    rest = rest.slice(at + 1);
  }
}

/** The folder stands for a checkout after "make build", and the commands are installed. */
export function openTerminal(page: string) {
  const [cwd, home] = [tempDir("checkout"), tempDir("home")];
  const dist = dirname(commandPath("azure-cloud-node-manager"));
  const bin = join(home, ".local/bin");
  mkdirSync(bin, { recursive: true });
  symlinkSync(dist, join(cwd, "dist"));
  symlinkSync(join(ROOT, "deploy"), join(cwd, "deploy"));
  const tools = [process.execPath, ...["kubectl", "helm"].map((name) => toolPath(name))].map(dirname);
  const env = { HOME: home, PATH: [bin, dist, ...tools, process.env.PATH].join(delimiter) };
  const pending = SHOWN.filter((command) => command.page === page && !command.excuse);
  const state = [];

  function type(text: string) {
    const script = [...state, text].join("\n");
    if (SETS_STATE.test(text)) state.push(text);
    const child = startProcess("bash", ["-eo", "pipefail", "-c", script], { cwd, env });
    onTestFinished(() => child.stop());
    return child;
  }

  async function finish(child, text: string, code: number) {
    expect((await child.exited).code, `${text}\n${child.log()}`).toBe(code);
    return child.log();
  }

  /** `fill` replaces placeholders, and `flags` are added. */
  function take(part: string, { fill = {}, flags = "" }) {
    const command = pending.shift();
    expect(command?.text ?? "", `the next command of ${page}`).toContain(part);
    const text = Object.entries(fill).reduce((text, [from, to]) => text.replaceAll(from, to), command.text);
    return { ...command, text: `${text} ${flags}` };
  }

  return {
    cwd,
    env,
    /** The commands that have not been typed. */
    pending: () => pending.map(({ text }) => text),
    write(path: string, content: unknown) {
      mkdirSync(dirname(join(cwd, path)), { recursive: true });
      return tempFile(path, content, cwd);
    },
    /** Puts a script on PATH. */
    install: (name: string, script: string) => chmodSync(tempFile(name, script, bin), 0o755),
    /** Runs a command that the page does not show. */
    type: (text: string, code = 0) => finish(type(text), text, code),
    /** Runs the page's next command, which must have `part` in it, and returns all that it printed. */
    async next(part: string, { code = 0, ...options } = {}) {
      const { text, output } = take(part, options);
      const log = await finish(type(text), text, code);
      expectOutput(log, output);
      return log;
    },
    /** The same for one that keeps running. */
    start: (part: string, options = {}) => type(`exec ${take(part, options).text}`),
  };
}
