// The entry of the executable that holds every command. The name under which it is started picks one.
import { basename } from "node:path";
import { wantedProvider } from "../../shared/cli/program.ts";

const CLOUDS = {
  azure: {
    agent: () => import("../../agent/azure/azure-cloud-node-manager.ts"),
    controller: () => import("../../controller/azure/azure-cloud-controller-manager.ts"),
  },
  osc: {
    agent: () => import("../../agent/outscale/osc-cloud-node-manager.ts"),
    controller: () => import("../../controller/outscale/osc-cloud-controller-manager.ts"),
  },
};

const nameOf = (path: string) =>
  basename(path)
    .toLowerCase()
    .replace(/\.exe$/, "");
const name = nameOf(process.argv0);
// Commands look here for the name that they were given, and would find a path inside the executable.
process.argv[1] = name;

if (name.includes("credential-provider")) {
  await import("../../agent/azure/acr-credential-provider.ts");
} else if (name === "install") {
  await import("./install.ts");
} else {
  // An image's cloud-node-manager is a link, and only the file that it leads to names a cloud.
  const named = [
    wantedProvider(process.argv.slice(2)),
    name.split("-")[0],
    nameOf(process.execPath).split("-")[0],
  ];
  const cloud =
    named.find((word): word is keyof typeof CLOUDS => Object.hasOwn(CLOUDS, word ?? "")) ?? "azure";
  await CLOUDS[name === "health-probe-proxy" ? "azure" : cloud][
    /controller|^kubectl-/.test(name) ? "controller" : "agent"
  ]();
}
