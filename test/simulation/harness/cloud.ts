// What the harness needs of a cloud. Each has one in test/simulation/NAME/cloud.ts, as its default export.
// Only `definition` may use the product's code: the rest is what the product is judged by.
import type { CloudDefinition, ConfigText } from "../../../controller/cloud/provider.ts";
import type { ServiceFields } from "../../support/harness/services.ts";
import type { NodeRecord, ServiceRecord } from "./checks/records.ts";
import type { Process } from "./process.ts";
import type { Random } from "./random.ts";
import type { StepKinds } from "./scenario.ts";
import type { World } from "./world.ts";

/** The settings of one run, as JSON. The harness adds `replicas` and `generations`. */
export type Layout = Record<string, unknown>;

export interface CloudModel {
  randomLayout(random: Random): Layout;
  /** Shrinking tries each of these values. */
  plainLayout: Layout;
  bounds(layout: Layout): Bounds;
  /** The groups that machines are made in. Each has one Node that stays throughout. */
  machineGroups(layout: Layout): string[];
  /** A whole LoadBalancer Service, for "web-NUMBER". An edit takes some or all of another such. */
  randomService(random: Random, layout: Layout, number: number): ServiceFields;
  /** The cloud's own faults and events, beside those in steps.ts. */
  steps: StepKinds;
  create(world: World): SimulatedCloud;
}

/** How soon a change that is left alone takes effect, while nothing is wrong with what it needs. */
export interface Bounds {
  /** Until traffic that is no longer asked for is shut out, and the most writes of the firewall meanwhile. */
  closeMs: number;
  closeWrites: number;
  /** Until everything else is done, and the most writes of any one resource meanwhile. */
  settleMs: number;
  settleWrites: number;
}

/** What a Service asks for, as JSON, with whatever further fields the cloud needs. A change is a new version. */
export interface Wish {
  /** The address may change only when this does. */
  address: string;
  /** Something that a Warning has to name. */
  problem?: {
    kind: "bad value" | "typo" | "unsupported";
    word: string;
    /** It leaves open who may reach the Service. With any other problem, the rest has to be served. */
    unclear?: boolean;
  };
}

/** A sample packet that would get through to a Service's nodes. */
export interface Opening {
  /** Of the Service whose rule carries it. */
  uid: string;
  text: string;
  isAsked(wish: Wish): boolean;
  /** Whether a change to `wish` has to leave it uninterrupted, given that the address stays. */
  isKept?(wish: Wish): boolean;
  /** Whether the firewall alone can shut it out. `wish` is unset for a Service that is on its way out. */
  isClosable(wish: Wish | undefined): boolean;
}

/** Something that should be true of a Node, present or deleted. */
export interface NodeFact {
  node: NodeRecord;
  /** Completes "NODE should ...". It identifies the fact. */
  text: string;
  holds: boolean;
  /** It may stop holding although the Node has not changed. */
  mayLapse?: boolean;
  /** A fault keeps it from holding. */
  obstructed?: boolean;
}

/**
 * One run's cloud. It tells `world.checker` of each write (`sending`, `accepted`) and each change
 * (`cloudChanged`), and calls `world.violate` for the rules that only it can judge.
 */
export interface SimulatedCloud {
  flags: string[];
  config?: ConfigText;
  /** The product, with a transport that goes through `process.carry`. */
  definition(process: Process): CloudDefinition;

  /** Makes a machine, and returns its Node as the agent would leave it. */
  addMachine(group: string): object;
  removeMachine(nodeName: string): void;

  wishOf(service): Wish;
  /** What may be served for an unclear `wish` after `last`, other than `last` itself. */
  whileUnclear?(wish: Wish, last: Wish): Wish[];
  /** All that gets through, or may already while an operation runs. */
  openings(): Opening[];
  /**
   * What the cloud's confirmed state lacks for `wish` to be served at `addresses`, through each of `nodes`
   * that is a backend. With `pending`, the same of the state that running operations will leave.
   */
  missing(
    service: ServiceRecord,
    wish: Wish,
    addresses: string[],
    nodes: NodeRecord[],
    pending?: boolean,
  ): string[];
  /** What the cloud holds for a Service beyond `wish`, or at all if that is unset. */
  surplus(service: ServiceRecord, wish: Wish | undefined): string[];
  /** A fault that rightly keeps a Service waiting. Its condition has to match `named`. */
  obstacle(service: ServiceRecord): { named?: RegExp } | undefined;
  /** `served` are the Services whose present version is in force. */
  nodeFacts(nodes: NodeRecord[], served: ServiceRecord[]): NodeFact[];
  /** What is left of the controller's work, once there is no Service. */
  leaks(): string[];
  /** Whether an operation is running. */
  busy(): boolean;
  /** Throws if the simulator itself has failed. */
  stop(): void;
}

/** A fault that is planted between the product and the world, to show that the checks can fail. */
export interface Plant {
  kube?(transport, world: World);
  /** Wraps the cloud's transport, whatever its type. */
  cloud?(transport, world: World);
}
