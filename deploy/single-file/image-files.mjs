// Lays out one platform's executable for Dockerfile.agent. Usage: image-files.mjs BUILT OUT CLOUD
import { copyFileSync, linkSync, mkdirSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { commands } from "../commands.mjs";
import { NOTICES } from "../notices.mjs";

const [built, out, cloud] = process.argv.slice(2);
const agent = `${cloud}-cloud-node-manager`;

function folder(name) {
  mkdirSync(join(out, name), { recursive: true });
  return (file) => join(out, name, file);
}

if (basename(built).startsWith("windows")) {
  const top = folder(".");
  copyFileSync(join(built, NOTICES), top(NOTICES));
  copyFileSync(join(built, `${agent}.exe`), top("cloud-node-manager.exe"));
  linkSync(top("cloud-node-manager.exe"), top("health-probe-proxy.exe"));
} else {
  const [lib, bin, rootBin] = ["lib", "bin", "root-bin"].map(folder);
  // The file's own name gives cloud-node-manager its cloud. The rest are links that no builder turns into copies.
  for (const file of [agent, NOTICES]) copyFileSync(join(built, file), lib(file));
  const names = commands.filter(({ part }) => part === "agent").map(({ name }) => name);
  const links = [
    ...names.filter((name) => name !== agent).map(lib),
    ...[...names, "cloud-node-manager", "health-probe-proxy", "install"].map(bin),
    // Where OpenShift's operator looks for it.
    rootBin("azure-cloud-node-manager"),
  ];
  for (const link of links) symlinkSync(`/opt/cloud-provider/${agent}`, link);
}
