// Builds dist/: for each command a launcher, and its modules under lib/. Plain JavaScript, because npm runs it
// on whatever Node it has.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { commands, manifest, root } from "./commands.mjs";
import { bundledFiles, NOTICES, noticesFor } from "./notices.mjs";

const outDir = resolve(process.argv[2] ?? join(root, "dist"));
const oldestNode = manifest.engines.node.slice(2).split(".").map(Number);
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

/** To import one of Node's modules is to run all its getters, and some of those load megabytes. */
const requireBuiltins = {
  name: "require-builtins",
  setup(plugin) {
    plugin.onResolve({ filter: /^node:/ }, ({ path, kind }) =>
      kind === "import-statement" ? { path, namespace: "builtin" } : undefined,
    );
    plugin.onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = require("${path}");`,
    }));
  },
};

function refuseOtherClouds({ cloud }, inputs) {
  const others = commands.map((command) => command.cloud).filter((other) => other !== cloud);
  const foreign = inputs.find((path) =>
    others.some((other) => path.split("/")[1] === other || path.includes(`node_modules/@${other}/`)),
  );
  if (foreign) throw new Error(`it would hold another cloud's code: ${foreign}`);
}

/** An import() of a CommonJS package gives its named exports under Node, but only `default` once split off. */
async function namedExports(chunk, source) {
  const names = Object.keys(await import(pathToFileURL(join(root, source))));
  const lines = names
    .filter((name) => name !== "default" && /^\w+$/.test(name))
    .map((name) => `const cjs_${name} = cjs_.${name}; export { cjs_${name} as ${name} };`);
  return [`import cjs_ from "./${chunk}";`, ...lines].join("\n");
}

/** Returns the files that went in. A module behind an import() costs no time or memory until it is needed. */
async function bundle(command) {
  const { name, part, entry } = command;
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: { main: entry },
    outdir: ".",
    outExtension: { ".js": ".mjs" },
    write: false,
    metafile: true,
    bundle: true,
    splitting: true,
    minify: true,
    legalComments: "none",
    format: "esm",
    platform: "node",
    target: `node${oldestNode.join(".")}`,
    banner: { js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url);' },
    plugins: [deferUntilCalled, requireBuiltins],
  });
  refuseOtherClouds(command, Object.keys(metafile.inputs));

  const lib = join(outDir, "lib", name);
  rmSync(lib, { recursive: true, force: true });
  mkdirSync(lib, { recursive: true });
  for (const { path, text } of outputFiles) {
    const chunk = basename(path);
    const source = metafile.outputs[chunk].entryPoint;
    const tail = metafile.inputs[source]?.format === "cjs" ? await namedExports(chunk, source) : "";
    writeFileSync(join(lib, chunk), text + tail);
  }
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
  bundle(command).catch((error) => {
    // esbuild prints its own reasons. The other commands are still worth having.
    console.error(`Cannot build ${command.entry}${error.errors ? "" : `: ${error.message}`}`);
    process.exitCode = 1;
    return [];
  }),
);
writeFileSync(join(outDir, NOTICES), noticesFor((await Promise.all(builds)).flat()));
