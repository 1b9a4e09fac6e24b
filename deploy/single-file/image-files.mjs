// Lays out one platform's executable for an image. Usage: image-files.mjs BUILT OUT CLOUD [PART]
import { copyFileSync, linkSync, mkdirSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { commands } from "../commands.mjs";
import { NOTICES } from "../notices.mjs";

/** `inRoot` are the names that OpenShift's operator and cloud-provider-osc's chart look for in /bin. */
const IMAGES = {
  agent: { entry: "cloud-node-manager", more: ["health-probe-proxy"], inRoot: ["azure-cloud-node-manager"] },
  controller: {
    entry: "cloud-controller-manager",
    more: [],
    inRoot: ["azure-cloud-controller-manager", "osc-cloud-controller-manager"],
  },
};

const [built, out, cloud, part = "agent"] = process.argv.slice(2);
const { entry, more, inRoot } = IMAGES[part];
const program = `${cloud}-${entry}`;

function folder(name) {
  mkdirSync(join(out, name), { recursive: true });
  return (file) => join(out, name, file);
}

if (basename(built).startsWith("windows")) {
  const top = folder(".");
  copyFileSync(join(built, NOTICES), top(NOTICES));
  copyFileSync(join(built, `${program}.exe`), top(`${entry}.exe`));
  for (const name of more) linkSync(top(`${entry}.exe`), top(`${name}.exe`));
} else {
  const [lib, bin, rootBin] = ["lib", "bin", "root-bin"].map(folder);
  // The file's own name gives the entry point its cloud. The rest are links that no builder turns into copies.
  for (const file of [program, NOTICES]) copyFileSync(join(built, file), lib(file));
  const names = commands.filter((command) => command.part === part).map(({ name }) => name);
  const links = [
    ...names.filter((name) => name !== program).map(lib),
    ...[...names, entry, ...more, "install"].map(bin),
    ...inRoot.map(rootBin),
  ];
  for (const link of links) symlinkSync(`/opt/cloud-provider/${program}`, link);
}
