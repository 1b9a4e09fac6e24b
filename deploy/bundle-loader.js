// The start of every built command. It runs as CommonJS or as a module, and any Node can parse it.
// The build appends the call.

/**
 * `chunks` maps names to functions that give source text, or Brotli in base64 for a name that ends in ".br".
 * A chunk is compiled when it is first needed, so an unused feature costs no time and little memory.
 */
// eslint-disable-next-line no-unused-vars
function start(command, oldestNode, v8Flags, entry, chunks) {
  var running = process.versions.node.split(".").map(Number);
  if (running[0] < oldestNode[0] || (running[0] === oldestNode[0] && running[1] < oldestNode[1])) {
    var needed = command + " needs Node " + oldestNode.join(".") + " or later";
    console.error(needed + ", and this is Node " + process.versions.node + ".");
    process.exit(1);
  }

  var builtin = process.getBuiltinModule;
  var file = typeof __filename === "string" ? __filename : builtin("fs").realpathSync(process.argv[1]);
  var url = builtin("url").pathToFileURL(file).href;
  var requireOutside = builtin("module").createRequire(file);
  var modules = new Map();

  function sourceOf(name) {
    if (chunks[name]) return chunks[name]();
    var packed = Buffer.from(chunks[name + ".br"](), "base64");
    return builtin("zlib").brotliDecompressSync(packed).toString("latin1");
  }

  function load(name) {
    if (!Object.hasOwn(chunks, name) && !Object.hasOwn(chunks, name + ".br")) return requireOutside(name);
    if (!modules.has(name)) {
      var module = { exports: {} };
      var parameters = ["module", "exports", "require", "importMetaUrl"];
      var run = builtin("vm").compileFunction(sourceOf(name), parameters, {
        filename: command + name.slice(1),
      });
      modules.set(name, module);
      run(module, module.exports, load, url);
    }
    return modules.get(name).exports;
  }

  // Node's own modules come first: their precompiled code is void once a flag has changed.
  ["http", "tls"].forEach(function (name) {
    builtin(name);
  });
  builtin("v8").setFlagsFromString(v8Flags);
  load(entry);
}
