// What "make release" wrote.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commands, manifest } from "../../../../deploy/commands.mjs";
import { outputOf, ROOT, runProcess, tempDir, toolPath } from "../../../support/harness/index.ts";
import { parseManifests } from "../../chart.ts";
import { built } from "./built.ts";

const { name, version } = manifest;
const file = (ending) => built("", `${name}-${version}${ending}`);
const listOf = async (archive) => (await outputOf("tar", ["-tzf", archive])).split("\n");

test("the checksums cover every file", async () => {
  const checked = await outputOf("sha256sum", ["--check", "SHA256SUMS"], { cwd: built("") });
  const archives = ["linux-amd64", "linux-arm64", "windows-amd64"].map((platform) => `-${platform}.tar.gz`);
  const files = [".tgz", ".cdx.json", "-azure.yaml", "-osc.yaml", ...archives].map(
    (end) => `${name}-${version}${end}`,
  );
  expect(checked.match(/^.*(?=: OK$)/gm).sort()).toEqual([...files, `${name}-chart-${version}.tgz`].sort());
});

test("the npm package has the commands and notices, and no executable", async () => {
  const files = await listOf(file(".tgz"));
  const wanted = [...commands.map(({ name }) => name), "THIRD-PARTY-NOTICES.txt"];
  expect(files).toEqual(expect.arrayContaining(wanted.map((name) => `package/dist/${name}`)));
  expect(files.filter((path) => path.includes("dist/release"))).toEqual([]);
});

test("an archive unpacks into what its own checksums say", async () => {
  const cwd = tempDir();
  await outputOf("tar", ["-xzf", file("-linux-arm64.tar.gz")], { cwd });
  const checked = await outputOf("sha256sum", ["--check", "SHA256SUMS"], { cwd: join(cwd, "linux-arm64") });
  expect(checked).toContain("acr-credential-provider: OK");
});

test("the packaged chart renders the plain manifest", async () => {
  const chart = built("", `${name}-chart-${version}.tgz`);
  const rendered = parseManifests(await outputOf(toolPath("helm"), ["template", "cloud-provider", chart]));
  expect(rendered.map(({ kind }) => kind)).toContain("Deployment");
  expect(parseManifests(readFileSync(file("-azure.yaml"), "utf8"))).toEqual(rendered);
});

test("the bill of materials lists all that is in the executables", () => {
  const { bomFormat, components } = JSON.parse(readFileSync(file(".cdx.json"), "utf8"));
  const listed = components.map(({ name, version }) => `${name} ${version}`);
  const notices = readFileSync(built("linux-amd64", "THIRD-PARTY-NOTICES.txt"), "utf8");
  const [bun, ...packages] = notices.match(/(?<=^-{78}\n\n)\S+ \d\S+(?= \()/gm);
  expect([bomFormat, packages.length > 20]).toEqual(["CycloneDX", true]);
  expect(listed).toEqual(expect.arrayContaining([bun.replace("Bun", "@oven/bun-linux-x64"), ...packages]));
});

test("a tag that is not the package's version is refused", async () => {
  const { code, stderr } = await runProcess(process.execPath, [
    join(ROOT, "deploy/release.mjs"),
    tempDir(),
    "r",
    "v99.0.0",
  ]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("TAG says v99.0.0")]);
});
