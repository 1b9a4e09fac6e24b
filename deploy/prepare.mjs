// npm's "prepare" step, which builds the commands for "npm pack" and for an install from git.
import { execSync } from "node:child_process";
import { existsSync, lstatSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";

const { env } = process;

// "npm install --global GIT_URL" prepares its clone with another global install. That leaves the clone
// without dependencies, and puts a link to it, soon dangling, where the package is about to be unpacked.
if (env._PACOTE_NO_PREPARE_ && env.npm_config_global === "true") {
  const target = join(env.npm_config_global_prefix, "lib/node_modules", env.npm_package_name);
  if (
    existsSync(target) &&
    lstatSync(target).isSymbolicLink() &&
    realpathSync(target) === realpathSync(".")
  ) {
    unlinkSync(target);
    mkdirSync(target);
  }
}

if (!existsSync("node_modules/esbuild")) {
  execSync(
    "npm ci --include=dev --ignore-scripts --global=false --location=project --dry-run=false --prefix=.",
    {
      stdio: ["ignore", 2, 2],
    },
  );
}

await import("./build.mjs");
