// Bundles each command into one executable file. Plain JavaScript, because npm runs it on whatever Node it has.
import { chmodSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const outDir = resolve(process.argv[2] ?? join(root, "dist"));
const { engines } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const [major, minor] = engines.node.slice(2).split(".").map(Number);

const entries = ["agent", "controller"].flatMap((part) =>
  readdirSync(join(root, part), { recursive: true })
    .filter((path) => /-cloud-(node|controller)-manager\.ts$/.test(path))
    .map((path) => join(root, part, path)),
);

const banner = (command) => `#!/usr/bin/env node
{
  const [major, minor] = process.versions.node.split(".").map(Number);
  if (major < ${major} || (major === ${major} && minor < ${minor})) {
    console.error("${command} needs Node ${major}.${minor} or later, and this is Node " + process.versions.node + ".");
    process.exit(1);
  }
}
const importMetaUrl = require("node:url").pathToFileURL(__filename).href;`;

mkdirSync(outDir, { recursive: true });
// The bundles have no extension, so the nearest package.json decides how Node reads them.
writeFileSync(join(outDir, "package.json"), '{ "type": "commonjs" }\n');

async function bundle(entry) {
  const command = basename(entry, ".ts");
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    write: false,
    minify: true,
    platform: "node",
    format: "cjs",
    // Old enough that an old Node can parse the file and reach the version check.
    target: "node16",
    define: { "import.meta.url": "importMetaUrl" },
    banner: { js: banner(command) },
  });
  const partial = join(outDir, `.${command}.${process.pid}`);
  writeFileSync(partial, outputFiles[0].contents);
  chmodSync(partial, 0o755);
  renameSync(partial, join(outDir, command));
}

for (const entry of entries) {
  // esbuild has printed the reason. The other commands are still worth having.
  await bundle(entry).catch(() => (process.exitCode = 1));
}
