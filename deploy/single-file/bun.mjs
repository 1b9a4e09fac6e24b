// Bun, the runtime inside the executables, from its makers' npm packages.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../commands.mjs";

/** Windows stays a release behind, because Wine cannot run 1.5.0, and it would go untested. */
export const TARGETS = {
  "linux-amd64": { version: "1.5.0", build: "linux-x64" },
  "linux-arm64": { version: "1.5.0", build: "linux-aarch64" },
  "windows-amd64": { version: "1.4.5", build: "windows-x64" },
};

/** They are not in package.json, as every install would then fetch half a gigabyte. */
const INTEGRITY = {
  "@oven/bun-linux-x64@1.5.0":
    "sha512-D42dKQKqEJGGJ7ECSHkF8BV2M/nTP6ZJPr1p1ph3LHo79R4WPicLRDewd9O7yLRnExExNmr033YebWE8INHAPg==",
  "@oven/bun-linux-x64@1.4.5":
    "sha512-IWX9BELoGHAUtMonkeSaNaZwXzRk+oDw6Mk+HBFXd3KHYIBNBsIGRupMZPcgNoDbJpLu6gAJjIoIVPZtt1aJ1g==",
  "@oven/bun-linux-aarch64@1.5.0":
    "sha512-2wuCl4uzDRyEcce91YcO/znzgCJPHNQ4tWp8tA24hreFW0jVlOwochNZ4ikPQ7rLFuh13ZpnWj766m3JcrVYhQ==",
  "@oven/bun-linux-aarch64@1.4.5":
    "sha512-4BXmsSKnjOrlGWqZV4x/oWa7AVoR+B6lCXddMzOAXBIm3t50eslg9wb66gmtW1AamEQ1l1CDvmmruysEhqOWMg==",
  "@oven/bun-darwin-aarch64@1.5.0":
    "sha512-4TxAYZCfVYcbjWLSCJQHnSHy6MO+XcVeyntguKYiUZfuYsQAVb3M0urLb4e6GkUosL6r3hfbZUwvjKTiG3uNNQ==",
  "@oven/bun-darwin-aarch64@1.4.5":
    "sha512-4MIFXHmctH2EhAxLXm2/qxNtv17dFtLJylvaOCsrgq6KSqHTs6eW5YSrJjRbJxYUJaR901fsN8JfZOa+CsWpWQ==",
  "@oven/bun-windows-x64@1.4.5":
    "sha512-FNvply651vcE/GHgNWz6mZvhmkwBuu8Hw54oNzA+CQog+HW+542rXQmZqNHRkFxazD9L3xi+iTtvO3engAgJfw==",
  "bun-types@1.4.5":
    "sha512-ECHn+9dhL3wv0G6u0+7dQvrnaimXiRDxxerYBmhTaLyJEEuvTPWk2Fye3XIf5Y++JIIiHKfQw4Z7V5D8KuiXbg==",
};

export const THIS_BUILD = `${process.platform}-${process.arch.replace("arm64", "aarch64")}`;

/** Installs a package into .tools, once, and returns its folder. */
function fetched(name, version) {
  const wanted = `${name}@${version}`;
  if (!INTEGRITY[wanted])
    throw new Error(`${wanted} is not pinned. Build on Linux, or on a Mac with Apple silicon`);
  const prefix = join(root, ".tools/bun", wanted.replace("@oven/", ""));
  const lock = join(prefix, "package-lock.json");
  if (!existsSync(lock) || !existsSync(join(prefix, "node_modules", name))) {
    mkdirSync(prefix, { recursive: true });
    writeFileSync(join(prefix, "package.json"), "{}");
    // Without --force, npm refuses another platform's package.
    const flags = [
      "--force",
      "--ignore-scripts",
      "--package-lock",
      "--no-audit",
      "--no-fund",
      "--loglevel=error",
    ];
    execFileSync("npm", ["install", ...flags, wanted], { cwd: prefix, stdio: ["ignore", "ignore", 2] });
  }
  const { integrity } = JSON.parse(readFileSync(lock, "utf8")).packages[`node_modules/${name}`];
  if (integrity !== INTEGRITY[wanted])
    throw new Error(`the registry's ${wanted} is not the one that is pinned`);
  return join(prefix, "node_modules", name);
}

export function bunPath(build, version) {
  return join(
    fetched(`@oven/bun-${build}`, version),
    build.startsWith("windows") ? "bin/bun.exe" : "bin/bun",
  );
}

export function bunNotices(version) {
  // The packages of the program hold no licence text.
  const page = readFileSync(join(fetched("bun-types", "1.4.5"), "docs/project/license.mdx"), "utf8");
  return [
    [
      `Bun ${version} (MIT, with JavaScriptCore under the LGPL)`,
      `Its source is at https://github.com/oven-sh/bun. To make these programs with a Bun of your own, run this in their source tree:\n\n  BUN=/path/to/bun make binaries PLATFORMS=linux/amd64`,
      `Its makers' statement, as published with Bun 1.4.5:`,
      page.replace(/^---[^]*?---/, "").trim(),
    ].join("\n\n"),
    readFileSync(join(import.meta.dirname, "bun-LGPL-2.1.txt"), "utf8").trimEnd(),
  ];
}
