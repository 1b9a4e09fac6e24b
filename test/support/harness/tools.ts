import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/** The path of etcd, helm or a Kubernetes program; with `minor` (such as "1.33"), of that release. */
export function toolPath(name: string, minor?: string): string {
  const path = [
    minor && join(ROOT, `.tools/kubernetes-${minor}/bin`),
    join(ROOT, ".tools/bin"),
    process.env.KUBEBUILDER_ASSETS,
    ...process.env.PATH.split(delimiter),
  ]
    .filter(Boolean)
    .map((dir) => join(dir, name))
    .find(
      (file) => existsSync(file) && (!minor || spawnSync(file, ["--version"]).stdout.includes(` v${minor}.`)),
    );
  if (!path) throw new Error(`${[name, minor].join(" ").trim()} is not installed: run "make tools".`);
  return path;
}
