// Builds dist/: for each command a launcher, and its modules under lib/. Plain JavaScript, because npm runs it
// on whatever Node it has.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { bundle } from "./bundle.mjs";
import { commands, oldestNode, root } from "./commands.mjs";
import { bundledFiles, NOTICES, noticesFor } from "./notices.mjs";

const outDir = resolve(process.argv[2] ?? join(root, "dist"));
const launcher = readFileSync(join(root, "deploy/launcher.cjs"), "utf8");

const FRUGAL = [
  // Optimising undici's HTTP parser, which is WebAssembly, takes over 10 MiB.
  "--no-wasm-tier-up --no-wasm-dynamic-tiering",
  // One list of thousands of Nodes would leave the young generation some 30 MiB larger.
  "--semi-space-growth-factor=1",
].join(" ");
const V8_FLAGS = {
  // It runs on every node and is nearly always idle, so it does without compilers and shrinks its heap.
  agent: `${FRUGAL} --no-turbofan --no-maglev --no-sparkplug --optimize-for-size`,
  // Each pass leaves garbage, and by default the heap may grow to four times what is live before it is collected.
  controller: `${FRUGAL} --heap-growing-percent=40`,
};

function refuseOtherClouds({ cloud }, inputs) {
  const others = commands.map((command) => command.cloud).filter((other) => other !== cloud);
  const foreign = inputs.find((path) =>
    others.some((other) => path.split("/")[1] === other || path.includes(`node_modules/@${other}/`)),
  );
  if (foreign) throw new Error(`it would hold another cloud's code: ${foreign}`);
}

/** Returns the files that went in. */
async function buildCommand(command) {
  const { name, part, entry } = command;
  const metafile = await bundle(entry, join(outDir, "lib", name), {
    banner: { js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url);' },
  });
  refuseOtherClouds(command, Object.keys(metafile.inputs));
  const settings = { command: name, oldestNode, v8Flags: V8_FLAGS[part], entry: `./lib/${name}/main.mjs` };
  const start = launcher.replace("= SETTINGS", `= ${JSON.stringify(settings)}`);
  writeFileSync(join(outDir, name), start, { mode: 0o755 });
  return bundledFiles(metafile);
}

mkdirSync(outDir, { recursive: true });
// The launchers have no extension, so the nearest package.json decides how Node reads them.
writeFileSync(join(outDir, "package.json"), '{ "type": "commonjs" }\n');
// "make binaries" and "make release" write there, and the npm package must not carry it.
writeFileSync(join(outDir, ".npmignore"), "/release\n");

const builds = commands.map((command) =>
  buildCommand(command).catch((error) => {
    // esbuild prints its own reasons. The other commands are still worth having.
    console.error(`Cannot build ${command.entry}${error.errors ? "" : `: ${error.message}`}`);
    process.exitCode = 1;
    return [];
  }),
);
writeFileSync(join(outDir, NOTICES), noticesFor((await Promise.all(builds)).flat()));
