// The product's own code, started in a simulated process as its entry points start it.
import { findOrphans } from "../../../controller/commands/cleanup.ts";
import { Replica } from "../../../controller/manager/replica.ts";
import { controllerFlags } from "../../../controller/options/flags.ts";
import { checkOptions } from "../../../controller/options/options.ts";
import { parseFlags } from "../../../shared/cli/flags.ts";
import { describeError } from "../../../shared/errors.ts";
import { Process } from "./process.ts";
import { SECOND } from "./time.ts";
import type { World } from "./world.ts";

const RESTART_MS = 3 * SECOND;

function configure(world: World, process: Process) {
  const { config, flags: argv } = world.cloud;
  const definition = world.cloud.definition(process);
  const parsed = parseFlags(controllerFlags(definition), argv);
  const { options, problems } = checkOptions(definition, parsed);
  const { kube, log, clock } = process;
  async function open(mayWrite: () => boolean) {
    const context = { flags: parsed.flags, options, config, kube, log, clock, mayWrite };
    const prepared = await world.time.hold(definition.prepare(context));
    const all = [...problems, ...prepared.problems];
    if (all.length > 0) world.crashed(new Error(`The settings are refused: ${all.join("; ")}`));
    return (await prepared.open(process.stopping.signal)).cloud;
  }
  return { options, open };
}

async function runController(world: World, process: Process) {
  const { kube, log, clock, name: identity, stopping } = process;
  const { options, open } = configure(world, process);
  const replica = new Replica({ kube, options, log, clock, identity });
  const cloud = await open(replica.mayWrite);
  const live = { current: { cloud, replaced: new AbortController().signal } };
  await replica.run(live, stopping.signal).catch((error) => {
    if (!error.message.startsWith("lost the lead")) world.violate("crash", describeError(error));
    throw error;
  });
}

/** The replicas, each of which is started again when it ends, as by a kubelet. */
export class Deployment {
  processes = new Set<Process>();
  #world: World;
  #started = 0;
  #wanted = 0;

  constructor(world: World) {
    this.#world = world;
  }

  leader(): Process | undefined {
    const holder = this.#world.api.get("leases", "kube-system/cloud-controller-manager")?.spec.holderIdentity;
    return [...this.processes].find(({ name }) => name === holder);
  }

  /** Scaling to 0 asks each process to stop, and resolves when all have. */
  async scale(replicas: number) {
    this.#wanted = replicas;
    this.#fill();
    if (replicas > 0) return;
    for (const { stopping } of this.processes) stopping.abort();
    await Promise.all([...this.processes].map(({ ended }) => ended));
  }

  #fill() {
    while (this.processes.size < this.#wanted) void this.#run(`controller-${++this.#started}`);
  }

  async #run(name: string) {
    const world = this.#world;
    const process = new Process(world, name);
    this.processes.add(process);
    void runController(world, process)
      .catch((error) => process.alive && world.trace(`${name} fails: ${describeError(error)}`))
      .then(() => process.kill());
    await process.ended;
    world.trace(`${name} has ended`);
    this.processes.delete(process);
    world.time.after(RESTART_MS, () => this.#fill());
  }
}

/** `cleanup --yes`, from the point where it has decided that it may go ahead. */
export async function runCleanup(world: World, orphans: boolean) {
  const process = new Process(world, "cleanup", { needsLease: false });
  const { signal } = process.stopping;
  world.commands.add(process);
  try {
    const { options, open } = configure(world, process);
    const cloud = await open(() => true);
    const leftovers = orphans
      ? await findOrphans({ options, signal, kube: () => process.kube }, cloud)
      : await cloud.inspector.leftovers(undefined, signal, { podRanges: options.podRanges.cluster });
    await leftovers.remove(() => undefined, signal);
    world.trace("cleanup is done");
  } catch (error) {
    if (error instanceof TypeError) world.crashed(error);
    world.trace(`cleanup fails: ${describeError(error)}`);
  }
  world.commands.delete(process);
  process.kill();
}
