// What is particular to the executable. The agent's end-to-end tests run on it too.
import { copyFileSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commands, manifest } from "../../../../deploy/commands.mjs";
import { CLOSED_URL, outputOf, runProcess, tempDir, tempFile } from "../../../support/harness/index.ts";
import { AGENT, built, machine } from "./built.ts";

const PLATFORM = `linux-${process.arch.replace("x64", "amd64")}`;
const path = (name) => built(PLATFORM, name);

function linked(name, target) {
  const link = join(tempDir(), name);
  symlinkSync(path(target), link);
  return link;
}

test.each(commands.map(({ name }) => name))("%s is that command", async (name) => {
  expect(await outputOf(path(name), ["--version"])).toBe(`${name} v${manifest.version}\n`);
});

test.each([
  ["cloud-node-manager", "osc-cloud-node-manager", [], "osc-cloud-node-manager"],
  ["cloud-node-manager", AGENT, ["--cloud-provider", "osc"], "osc-cloud-node-manager"],
  ["cloud-controller-manager", AGENT, ["--cloud-provider=external"], "azure-cloud-controller-manager"],
  ["azure-acr-credential-provider-linux-amd64", AGENT, [], "acr-credential-provider"],
])("a link %s to %s with %j is %s", async (name, target, flags, command) => {
  expect(await outputOf(linked(name, target), [...flags, "--version"])).toContain(`${command} v`);
});

test("an unknown cloud is refused, and the known ones are named", async () => {
  const { code, stderr } = await runProcess(path(AGENT), ["--cloud-provider=aws"]);
  expect([code, stderr]).toEqual([2, expect.stringContaining("must be azure or osc")]);
});

test("a lone copy dumps with an empty PATH, past a proxy, and obeys no file in its folder", async () => {
  const cwd = tempDir();
  copyFileSync(path(AGENT), join(cwd, "agent"));
  tempFile("bunfig.toml", 'preload = ["./preload.js"]\n', cwd);
  tempFile("preload.js", "process.exit(9);", cwd);
  tempFile(".env", "NODE_NAME=from-file\n", cwd);
  const env = { ...(await machine()), NODE_NAME: undefined, PATH: "", HTTP_PROXY: CLOSED_URL };
  const { node } = JSON.parse(await outputOf(join(cwd, "agent"), ["dump", "-o", "json"], { cwd, env }));
  expect(node.addresses).toContainEqual({ type: "InternalIP", address: "10.0.0.4" });
  expect(node.name).not.toBe("from-file");
});

test("it needs only the C library", async () => {
  const libraries = (await outputOf("ldd", [path(AGENT)]))
    .match(/^\t\S+(?= =>)/gm)
    .map((line) => line.trim());
  expect(libraries).toContain("libc.so.6");
  expect(libraries.filter((name) => !/^lib(c|m|dl|pthread)\.so/.test(name))).toEqual([]);
});

test("as install, it copies a file over its earlier copy", async () => {
  const [install, target] = [linked("install", AGENT), join(tempDir(), "copy")];
  for (const text of ["first", "second"])
    await outputOf(install, ["-m", "0444", tempFile("file", text), target]);
  expect([readFileSync(target, "utf8"), statSync(target).mode & 0o777]).toEqual(["second", 0o444]);
  expect((await runProcess(install, ["-d", target])).stderr).toContain("only the form");
});

test("it comes with checksums, and the licences of its runtime and packages", async () => {
  const checked = await outputOf("sha256sum", ["--check", "SHA256SUMS"], { cwd: path() });
  expect(checked.match(/: OK$/gm)).toHaveLength(commands.length + 1);
  const notices = readFileSync(path("THIRD-PARTY-NOTICES.txt"), "utf8");
  for (const text of [/^Bun \d/m, /GNU LESSER GENERAL PUBLIC/, /^undici \S+ \(MIT\)/m])
    expect(notices).toMatch(text);
});
