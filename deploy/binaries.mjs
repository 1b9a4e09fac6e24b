// Builds the executables: for each platform one file, under every command's name.
// Usage: binaries.mjs [FOLDER [PLATFORM,...]]. docs/executables.md has the settings.
import { spawnSync } from "node:child_process";
import { linkSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { bundle } from "./bundle.mjs";
import { writeChecksums } from "./checksums.mjs";
import { commands, root } from "./commands.mjs";
import { bundledFiles, NOTICES, noticesFor } from "./notices.mjs";
import { bunNotices, bunPath, TARGETS, THIS_BUILD } from "./single-file/bun.mjs";

const outDir = resolve(process.argv[2] || join(root, "dist/release"));
const platforms = process.argv[3] ? process.argv[3].replaceAll("/", "-").split(",") : Object.keys(TARGETS);

const nativeTimers = {
  name: "native-timers",
  setup(plugin) {
    plugin.onLoad({ filter: /undici.lib.util.timers\.js$/ }, () => ({
      contents: readFileSync(join(root, "deploy/single-file/native-timers.cjs")),
    }));
  },
};

function compile(modules, { version, build }, file) {
  const { BUN, AOT } = process.env;
  const isOwn = build === THIS_BUILD;
  const isLinux = build.startsWith("linux");
  if (BUN && !isOwn) throw new Error("BUN builds only for this machine. Name it in PLATFORMS");
  const flags = [
    ...["--compile", "--format=esm", "--splitting", "--minify"],
    // Or a file in the working folder could make it run any code.
    ...["--no-compile-autoload-dotenv", "--no-compile-autoload-bunfig"],
    // Machine code starts sooner and needs half the private memory, but Bun makes it only for the machine it is on.
    ...(isOwn && AOT !== "0" ? ["--aot"] : ["--bytecode", ...(isLinux ? ["--compile-jit-policy=1000"] : [])]),
    ...(isLinux ? ["--trim-locales=en"] : []),
    ...(isOwn ? [] : [`--target=bun-${build}`, `--compile-executable-path=${bunPath(build, version)}`]),
  ];
  const bun = BUN || bunPath(THIS_BUILD, version);
  // It warns of every pattern that is built at run time, so its output is shown only if it fails.
  const run = spawnSync(bun, ["build", ...flags, "main.mjs", `--outfile=${file}`], {
    cwd: modules,
    maxBuffer: 2 ** 26,
  });
  if (run.status !== 0) throw new Error(`Bun failed: ${run.error?.message ?? run.stderr}`);
}

const modules = mkdtempSync(join(tmpdir(), "single-file-"));
try {
  const unknown = platforms.find((platform) => !Object.hasOwn(TARGETS, platform));
  if (unknown)
    throw new Error(`there is no platform "${unknown}". Choose from ${Object.keys(TARGETS).join(", ")}`);
  // Bun gets no package by name, because it would swap some, undici among them, for stubs of its own.
  const metafile = await bundle("deploy/single-file/main.ts", modules, { plugins: [nativeTimers] });
  for (const platform of platforms) {
    const folder = join(outDir, platform);
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    const [file, ...links] = commands.map(({ name }) =>
      join(folder, platform.startsWith("windows") ? `${name}.exe` : name),
    );
    compile(modules, TARGETS[platform], file);
    // Hard links, so that any one of them can be copied away alone.
    for (const link of links) linkSync(file, link);
    writeFileSync(
      join(folder, NOTICES),
      noticesFor(bundledFiles(metafile), bunNotices(TARGETS[platform].version)),
    );
    writeChecksums(folder);
    console.log(`Built ${folder}`);
  }
} catch (error) {
  console.error(`Cannot build the executables: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(modules, { recursive: true, force: true });
}
