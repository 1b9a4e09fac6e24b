// What a subcommand works with: its flags, completed from the running controller's, the cluster and the cloud.
import { UsageError } from "../../shared/errors.ts";
import type { FlagTable, ParsedFlags } from "../../shared/cli/flags.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { createLogger, type Logger } from "../../shared/log.ts";
import { systemClock } from "../../shared/time.ts";
import type { ControllerFlags } from "../options/flags.ts";
import { checkOptions, type CheckedOptions, type ControllerOptions } from "../options/options.ts";
import type { Cloud, CloudDefinition, Prepared } from "../cloud/provider.ts";
import { loadCloud } from "../runtime/load-cloud.ts";
import type { Invocation } from "./command.ts";
import type { Subject } from "./forecast.ts";
import type { Circumstances } from "./node-checks.ts";
import { readCluster, type ClusterView } from "./read-cluster.ts";
import { note, painter, type Paint } from "./render.ts";
import { reachCluster, type Reach, type Running } from "./reach-cluster.ts";

const LEASE_FLAGS = ["leader-elect", "leader-elect-resource-name", "leader-elect-resource-namespace"];
export const SECRET_FLAGS = ["cloud-config-secret-name", "cloud-config-secret-namespace", "cloud-config-key"];

/** The flags that describe the cluster, and mean the same on any machine. */
export const CLUSTER_FLAGS = [
  "cluster-name",
  "controllers",
  "node-filter-requirements",
  "configure-cloud-routes",
  "cluster-cidr",
  "allocate-node-cidrs",
  "retain-addresses",
  ...LEASE_FLAGS,
];

type Parsed = ParsedFlags<FlagTable>;

interface Access {
  /** Whether writes to the cloud are let through. */
  readonly writable?: boolean;
  /** False not to ask for the settings that only the controller's loops need. */
  readonly loops?: boolean;
}

export class Session {
  readonly signal: AbortSignal;
  readonly log: Logger;
  readonly options: ControllerOptions;
  /** The flags that were on this command line. */
  readonly typed: ReadonlySet<string>;
  readonly runningClusterName: string | undefined;
  /** That of the kubeconfig's context. */
  readonly namespace: string | undefined;
  /** The user has said that the cluster no longer exists. */
  readonly declaredGone: boolean;
  readonly note = note;
  readonly #definition: CloudDefinition;
  readonly #flags: Parsed["flags"];
  readonly #checked: CheckedOptions;
  readonly #kube: KubeClient | Error;
  readonly #routesKnown: boolean;

  static async start({ definition, parsed, signal }: Invocation): Promise<Session> {
    return new Session(definition, parsed, await reachCluster(definition, parsed, signal), signal);
  }

  private constructor(definition: CloudDefinition, parsed: Parsed, reach: Reach, signal: AbortSignal) {
    const { kube, running } = reach;
    const taken = running ? inheritable(parsed, running) : [];
    if (taken.length > 0) {
      const shown = taken.filter((name) => CLUSTER_FLAGS.includes(name) || name.startsWith("cloud-config"));
      const words = shown.map((name) => ` --${name}=${String(running?.flags[name])}`);
      note(`Using the flags of ${running?.origin ?? ""}:${words.join("")}`);
    }
    const given = new Set([...parsed.given, ...taken]);
    if (!running && !given.has("cluster-name") && !(kube instanceof Error) && definition.readsConfig) {
      note(
        `No running controller was found, so --cluster-name is taken to be ${String(parsed.flags["cluster-name"])}. Pass it if it differs.`,
      );
    }
    const flags = {
      ...parsed.flags,
      ...Object.fromEntries(taken.map((name) => [name, running?.flags[name]])),
    };
    this.#routesKnown =
      !definition.hasRoutes || given.has("configure-cloud-routes") || given.has("cluster-cidr");
    this.#flags = this.#routesKnown ? flags : { ...flags, "configure-cloud-routes": false };
    this.#checked = checkOptions(definition, { flags: this.#flags as ControllerFlags, given });
    this.#definition = definition;
    this.#kube = kube;
    this.signal = signal;
    this.log = createLogger({ format: "text", verbosity: flags.v as number });
    if (!flags.v) this.log.level = "warn";
    this.options = this.#checked.options;
    this.typed = parsed.given;
    this.namespace = reach.namespace;
    this.declaredGone = reach.declaredGone;
    this.runningClusterName = running?.flags["cluster-name"] as string | undefined;
  }

  get hasCluster(): boolean {
    return !(this.#kube instanceof Error);
  }

  isOn(name: string): boolean {
    return this.#flags[name] === true;
  }

  kube(): KubeClient {
    if (this.#kube instanceof Error) throw this.#kube;
    return this.#kube;
  }

  readCluster({ inspector }: Cloud, signal = this.signal): Promise<ClusterView> {
    const { log } = this;
    return readCluster({ kube: this.kube(), log, signal }, this.options.nodeFilter, inspector.extras);
  }

  /** Checks the flags and the config. */
  async prepare({ writable = false, loops = true }: Access = {}): Promise<Prepared> {
    const none = { services: false, routes: false, ipam: false, lifecycle: false };
    const setup = {
      definition: this.#definition,
      flags: this.#flags,
      options: loops ? this.options : { ...this.options, loops: none },
      kube: this.hasCluster ? this.kube() : undefined,
      log: this.log,
      clock: systemClock,
      mayWrite: () => writable,
    };
    const loaded = await loadCloud(setup, this.signal);
    return {
      ...loaded,
      problems: [...this.#checked.problems, ...loaded.problems],
      warnings: [...this.#checked.warnings, ...loaded.warnings],
    };
  }

  async open(access?: Access): Promise<Subject> {
    const prepared = await this.prepare(access);
    for (const warning of prepared.warnings) note(`Warning: ${warning}`);
    if (prepared.problems.length > 0) throw UsageError.listing("cannot run", prepared.problems);
    const { cloud } = await prepared.open(this.signal);
    return { cloud, options: this.options, signal: this.signal };
  }

  /** For a report that would otherwise seem to vouch for the routes. */
  noteMissingRoutes(): void {
    if (this.#routesKnown) return;
    note("Routes are left out. Pass --cluster-cidr to include them, or --configure-cloud-routes=false.");
  }

  circumstances(): Circumstances {
    const { provider } = this.#definition;
    return { provider, loops: this.options.loops, routesKnown: this.#routesKnown, now: Date.now() };
  }

  /** Lines of a report that is still being made. They keep out of the way of JSON. */
  progress(lines: (paint: Paint) => readonly string[]): void {
    const stream = this.#flags.output === "json" ? process.stderr : process.stdout;
    stream.write(`${lines(painter(stream)).join("\n")}\n`);
  }
}

/** The running controller's flags that this command should take over. */
function inheritable(own: Parsed, running: Running): string[] {
  const sameCluster =
    !own.given.has("cluster-name") || own.flags["cluster-name"] === running.flags["cluster-name"];
  const ownConfig = own.given.has("cloud-config") || own.given.has("cloud-config-secret-name");
  // What is removed from the cloud is never decided by whichever context kubectl happens to be in.
  const secretApplies = !running.flags["cloud-config"] && own.flags.yes === undefined;
  return [...running.given].filter((name) => {
    if (own.given.has(name) || name === "v" || name === "dry-run") return false;
    if (CLUSTER_FLAGS.includes(name)) return sameCluster || LEASE_FLAGS.includes(name);
    if (name === "cloud-config") return running.local && !ownConfig;
    if (SECRET_FLAGS.includes(name)) return !ownConfig && (running.local || secretApplies);
    return running.local;
  });
}
