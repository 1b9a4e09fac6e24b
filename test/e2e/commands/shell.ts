// A world for each test, and the controller's subcommands as a user runs them there.
import { afterAll, afterEach, beforeAll, beforeEach } from "vitest";
import { CONTROLLER, startWorld, type World } from "../../support/azure/world.ts";
import { runCommand, startCluster, startCommand } from "../../support/harness/index.ts";

export const ROUTES = ["--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16"];

/** `onStart` gets each test's world. A command's `kubeconfig: null` is a machine that has none. */
export function useShell(onStart: (world: World) => void) {
  let cluster, world;
  beforeAll(async () => void (cluster = await startCluster({ flags: ["--runtime-config=apps/v1=true"] })));
  afterAll(() => cluster.stop());
  beforeEach(async () =>
    onStart((world = await startWorld({ cluster, config: { routeUpdateWaitingInSeconds: 1 } }))),
  );
  afterEach(() => world.stop());

  const invocation = (args: string[], { config, kubeconfig = cluster.kubeconfig, env } = {}) =>
    [
      CONTROLLER,
      [...args, ...(config === null ? [] : [`--cloud-config=${world.configFile(config)}`])],
      { env: { ...world.azure.env, ...(kubeconfig && { KUBECONFIG: kubeconfig }), ...env } },
    ] as const;

  const run = (args: string[], options = {}) => runCommand(...invocation(args, options));

  return {
    run,
    start: (args: string[], options = {}) => startCommand(...invocation(args, options)),
    async json(args: string[], options = {}) {
      const { code, stdout } = await run([...args, "--output", "json"], options);
      return { code, ...JSON.parse(stdout) };
    },
  };
}
