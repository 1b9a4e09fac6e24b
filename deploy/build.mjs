// Bundles each command into one executable file. Plain JavaScript, because npm runs it on whatever Node it has.
import { chmodSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { brotliCompressSync, constants } from "node:zlib";
import { build, transform } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const outDir = resolve(process.argv[2] ?? join(root, "dist"));
const { engines } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const oldestNode = engines.node.slice(2).split(".").map(Number);
const target = `node${oldestNode.join(".")}`;
const loader = readFileSync(join(root, "deploy/bundle-loader.js"), "utf8");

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

/** Such as "agent/azure/azure-cloud-node-manager.ts". */
const entries = ["agent", "controller"].flatMap((part) =>
  readdirSync(join(root, part), { recursive: true })
    .filter((path) => /-cloud-(node|controller)-manager\.ts$/.test(path))
    .map((path) => join(part, path)),
);
const cloudOf = (entry) => basename(dirname(entry));

/** Modules that export one function and are slow to load, for features that are switched off: HTTP/2 and log workers. */
const DEFERRED = /(undici.lib.dispatcher.client-h2|pino.lib.transport)\.js$/;

const deferUntilCalled = {
  name: "defer-until-called",
  setup(plugin) {
    plugin.onLoad({ filter: DEFERRED }, ({ path, suffix }) => {
      const contents = `module.exports = (...args) => require("./${basename(path)}?original")(...args);`;
      return suffix ? undefined : { contents };
    });
  },
};

function refuseOtherClouds(entry, inputs) {
  const others = entries.map(cloudOf).filter((cloud) => cloud !== cloudOf(entry));
  const stray = inputs.find((path) =>
    others.some((cloud) => path.split("/")[1] === cloud || path.includes(`node_modules/@${cloud}/`)),
  );
  if (stray) throw new Error(`it would hold another cloud's code: ${stray}`);
}

/** The chunks that load at once, as opposed to those behind an import(). */
function eagerChunks(outputs, path, found = new Set()) {
  found.add(path);
  for (const { path: next, kind, external } of outputs[path].imports) {
    if (kind === "import-statement" && !external && !found.has(next)) eagerChunks(outputs, next, found);
  }
  return found;
}

/** esbuild splits only ES modules, and the loader runs CommonJS. */
async function asCommonJs(source) {
  const options = { format: "cjs", minify: true, target, supported: { "dynamic-import": false } };
  const { code } = await transform(source, options);
  // One character outside ASCII, as in a regular expression, would double the memory that the text takes.
  const escape = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return `"use strict";${code.replace(/[\u0080-\uffff]/g, escape)}`;
}

/** An import() of a CommonJS package gives its named exports under Node, but only `default` once split off. */
const NAMED_EXPORTS =
  ";module.exports = { ...module.exports.default, default: module.exports.default, __esModule: true };";

async function bundle(entry) {
  const command = basename(entry, ".ts");
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: [entry],
    outdir: ".",
    write: false,
    metafile: true,
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "node",
    target,
    define: { "import.meta.url": "importMetaUrl" },
    plugins: [deferUntilCalled],
  });
  refuseOtherClouds(entry, Object.keys(metafile.inputs));

  const eager = eagerChunks(metafile.outputs, `${command}.js`);
  const chunks = outputFiles.map(async ({ path, text }) => {
    const name = basename(path);
    const wrapsCommonJs = metafile.inputs[metafile.outputs[name].entryPoint]?.format === "cjs";
    const code = (await asCommonJs(text)) + (wrapsCommonJs ? NAMED_EXPORTS : "");
    if (eager.has(name)) return `"./${name}": () => ${JSON.stringify(code)}`;
    const packed = brotliCompressSync(code, { params: { [constants.BROTLI_PARAM_QUALITY]: 5 } });
    return `"./${name}.br": () => "${packed.toString("base64")}"`;
  });
  const v8Flags = V8_FLAGS[dirname(dirname(entry))];
  const head = [command, oldestNode, v8Flags, `./${command}.js`]
    .map((value) => JSON.stringify(value))
    .join(", ");
  const call = `start(${head}, {\n${(await Promise.all(chunks)).join(",\n")}\n});\n`;

  // A running command, or another build, never sees half a file.
  const partial = join(outDir, `.${command}.${process.pid}`);
  writeFileSync(partial, `#!/usr/bin/env node\n${loader}\n${call}`);
  chmodSync(partial, 0o755);
  renameSync(partial, join(outDir, command));
}

mkdirSync(outDir, { recursive: true });
// The commands have no extension, so the nearest package.json decides how Node reads them. This way is quicker.
writeFileSync(join(outDir, "package.json"), '{ "type": "commonjs" }\n');

const builds = entries.map((entry) =>
  bundle(entry).catch((error) => {
    // esbuild prints its own reasons. The other commands are still worth having.
    console.error(`Cannot build ${entry}${error.errors ? "" : `: ${error.message}`}`);
    process.exitCode = 1;
  }),
);
await Promise.all(builds);
