// The agent's command: chooses the mode, and wires the agent's parts together.
import { basename } from "node:path";
import { connectKube } from "../shared/kube/connect.ts";
import { EventRecorder } from "../shared/kube/events.ts";
import { readCommandLine, runProgram, VERSION } from "../shared/cli/program.ts";
import type { AgentCloud } from "./cloud.ts";
import { Health } from "./health.ts";
import { NodeReconciler } from "./node-reconciler.ts";
import { renderMetrics } from "./metrics.ts";
import { agentFlags, setupFrom, type AgentFlags } from "./options.ts";
import { OwnNode } from "./own-node.ts";

const COMPONENT = "cloud-node-manager";

type Modes = NonNullable<AgentCloud["modes"]>;

export function startAgent(cloud: AgentCloud): void {
  const name = `${cloud.provider}-cloud-node-manager`;
  const modes: Modes = {
    dump: {
      summary: "Print what the cloud says about this VM, and what the agent would set.",
      run: async (argv, signal) => (await import("./dump.ts")).runDump(cloud, `${name} dump`, argv, signal),
    },
    ...cloud.modes,
  };
  runProgram(name, async (argv, signal) => {
    const modeNamed = (word: string) => (Object.hasOwn(modes, word) ? modes[word] : undefined);
    const alias = modeNamed(basename(process.argv[1] ?? ""));
    if (alias) return alias.run(argv, signal);
    // Flags may come first, if they can't be mistaken for taking the mode as their value.
    const at = argv.findIndex((word) => !/^-.*=/.test(word));
    const mode = modeNamed(argv[at] ?? "");
    if (mode) return mode.run(argv.toSpliced(at, 1), signal);

    const commands = Object.entries(modes).map(([word, { summary }]) => `  ${word.padEnd(20)}${summary}`);
    const summary = `Initialises this ${cloud.title} VM's Node, and keeps its addresses current.`;
    const details = ["Commands:", ...commands].join("\n");
    const line = await readCommandLine({ name, summary, details, flags: agentFlags(cloud) }, argv);
    if (line) await runAgent(cloud, name, line.flags, signal);
    return 0;
  });
}

async function runAgent(cloud: AgentCloud, name: string, flags: AgentFlags, signal: AbortSignal) {
  const setup = setupFrom(flags, signal);
  const { nodeName, log, clock } = setup;
  const kube = await connectKube({
    kubeconfig: flags.kubeconfig,
    master: flags.master,
    // An agent writes to a Node, so it never picks up ~/.kube/config unasked.
    searchHome: Boolean(process.env.KUBECONFIG) && !process.env.KUBERNETES_SERVICE_HOST,
    qps: flags["kube-api-qps"],
    burst: flags["kube-api-burst"],
    userAgent: `${name}/${VERSION}`,
    timeoutMs: 10_000,
  });
  const machine = await cloud.open(setup);
  const node = new OwnNode(kube, nodeName, log, clock);
  const events = new EventRecorder({ kube, component: COMPONENT, host: nodeName, log, signal });
  const context = { node, events, log, clock, signal };
  const health = new Health(context);
  const reconciler = new NodeReconciler(context, {
    machine,
    policy: { ...machine.policy, waitRoutes: flags["wait-routes"] },
    refreshMs: flags["node-status-update-frequency"],
    health,
  });
  if (flags["secure-port"] > 0) {
    const { serve } = await import("../shared/serving/server.ts");
    const metrics = () => renderMetrics(health.whyNotReady() === undefined);
    await serve({ flags, program: COMPONENT, kube, log, notReady: health.whyNotReady, metrics }, signal);
  }
  log.info({ version: VERSION, node: nodeName }, `Starting ${name}`);
  await Promise.all([node.informer.run(signal), reconciler.run(), machine.background?.(context)]);
  log.info("Stopped");
}
