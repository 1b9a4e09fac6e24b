// The commands that the source has, found by the names of their entry files.
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("..", import.meta.url));
export const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
export const oldestNode = manifest.engines.node.slice(2).split(".").map(Number);

/** `entry` is such as "agent/azure/azure-cloud-node-manager.ts", and starts with `part` and `cloud`. */
export const commands = ["agent", "controller"].flatMap((part) =>
  readdirSync(join(root, part), { recursive: true })
    .filter((path) => /-(cloud-(node|controller)-manager|credential-provider)\.ts$/.test(path))
    .sort()
    .map((path) => ({
      name: basename(path, ".ts"),
      part,
      cloud: path.split(/[\\/]/)[0],
      entry: join(part, path),
    })),
);
