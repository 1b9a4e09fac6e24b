// Bundles an entry file and its packages into split ES modules, for dist/ and for the executables alike.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { oldestNode, root } from "./commands.mjs";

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

/** Through a proxy, undici gives TLS an address as the server's name. Node 24 warns of that, and Bun refuses it. */
const noAddressAsName = {
  name: "no-address-as-name",
  setup(plugin) {
    plugin.onResolve({ filter: /^node:tls$/ }, ({ importer }) =>
      /node_modules.undici/.test(importer) ? { path: "tls", namespace: "for-undici" } : undefined,
    );
    plugin.onLoad({ filter: /./, namespace: "for-undici" }, () => ({
      contents: `exports.connect = (options) => require("node:tls").connect(
        require("node:net").isIP(options.servername ?? "")
          ? { ...options, host: options.host ?? options.servername, servername: undefined }
          : options);`,
    }));
  },
};

/** The debug package takes this one if it is installed, and only a tool of ours installs it. */
const noOptionalColours = {
  name: "no-optional-colours",
  setup(plugin) {
    plugin.onResolve({ filter: /^supports-color$/ }, () => ({ path: "nothing", namespace: "empty" }));
    plugin.onLoad({ filter: /./, namespace: "empty" }, () => ({ contents: "" }));
  },
};

/** An import() of a CommonJS package gives its named exports under Node, but only `default` once split off. */
async function namedExports(chunk, source) {
  const names = Object.keys(await import(pathToFileURL(join(root, source))));
  const lines = names
    .filter((name) => name !== "default" && /^\w+$/.test(name))
    .map((name) => `const cjs_${name} = cjs_.${name}; export { cjs_${name} as ${name} };`);
  return [`import cjs_ from "./${chunk}";`, ...lines].join("\n");
}

/**
 * Writes main.mjs and its modules into `folder`, and returns esbuild's metafile. A module behind an import() costs
 * no time or memory until it is needed.
 */
export async function bundle(entry, folder, { plugins = [], ...options } = {}) {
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
    plugins: [deferUntilCalled, noAddressAsName, noOptionalColours, requireBuiltins, ...plugins],
    ...options,
  });
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const { path, text } of outputFiles) {
    const chunk = basename(path);
    const source = metafile.outputs[chunk].entryPoint;
    const tail = metafile.inputs[source]?.format === "cjs" ? await namedExports(chunk, source) : "";
    writeFileSync(join(folder, chunk), text + tail);
  }
  return metafile;
}
