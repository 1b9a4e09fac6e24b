// The entry of the executable that holds every command. The name under which it is started picks one.
import { basename } from "node:path";
import { CommandLineError } from "../../shared/cli/flags.ts";
import { wantedProvider } from "../../shared/cli/program.ts";
import { quote } from "../../shared/text.ts";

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

const isCloud = (word = ""): word is keyof typeof CLOUDS => Object.hasOwn(CLOUDS, word);
const nameOf = (path: string) =>
  basename(path)
    .toLowerCase()
    .replace(/\.exe$/, "");

/** A link with a name of the user's own stands for the file that it leads to. */
const isController = (name: string): boolean =>
  /controller|^kubectl/.test(name) ||
  (!name.includes("node-manager") && nameOf(process.execPath).includes("controller"));

function start(name: string): unknown {
  if (name.includes("credential-provider")) return import("../../agent/azure/acr-credential-provider.ts");
  if (name === "install") return import("./install.ts");
  if (name === "health-probe-proxy") return CLOUDS.azure.agent();
  // An image's cloud-node-manager is a link, and only the file that it leads to names a cloud.
  const named = [name, nameOf(process.execPath)].flatMap((each) => each.split(/[-_]/)).find(isCloud);
  const cloud = wantedProvider(process.argv.slice(2)) ?? named ?? "azure";
  if (isCloud(cloud)) return CLOUDS[cloud][isController(name) ? "controller" : "agent"]();
  const problem = `--cloud-provider is ${quote(cloud)}, but must be ${Object.keys(CLOUDS).join(" or ")}`;
  console.error(`${name}: ${new CommandLineError([problem]).message}`);
  return (process.exitCode = 2);
}

// Commands look here for the name that they were given, and would find a path inside the executable.
process.argv[1] = nameOf(process.argv0);
await start(process.argv[1]);
