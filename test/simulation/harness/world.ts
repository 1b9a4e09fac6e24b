import { ApiServer } from "./api-server.ts";
import { Checker } from "./checks/checker.ts";
import type { Rule } from "./checks/rules.ts";
import type { Bounds, CloudModel, Layout, Plant, SimulatedCloud } from "./cloud.ts";
import type { Process } from "./process.ts";
import { Deployment } from "./product.ts";
import { seededRandom, type Random } from "./random.ts";
import type { Scenario } from "./scenario.ts";
import { CalmClock, stamp, type Time } from "./time.ts";

export type Violation = { rule: Rule; at: number; text: string; traceLength: number };

/** All that one run consists of. */
export class World {
  model: CloudModel;
  time: Time;
  layout: Layout;
  bounds: Bounds;
  plant: Plant;
  api: ApiServer;
  cloud: SimulatedCloud;
  checker: Checker;
  controllers: Deployment;
  commands = new Set<Process>();
  /** The Nodes that came after the start and are still there, oldest first. */
  visitors: string[] = [];
  /** What happens to a request to the API server, in place of the usual. */
  apiFault: ((request) => "unreachable" | "error" | "lost reply" | undefined) | undefined;

  /** How old the state is that the cloud's reads show. */
  readLag = { byMs: 0, until: 0 };

  /** Stands still while a fault hinders all work, and until the controller can have recovered. */
  steady: CalmClock;
  /** Stands still while the controller may be acting on old news. */
  informed: CalmClock;
  /** Stands still from an edit by hand until the controller can have seen it. */
  unmeddled: CalmClock;

  lines: string[] = [];
  /** The first of each rule. */
  violations: Violation[] = [];
  /** A fault of the simulation itself. */
  error: Error | undefined;
  /** The longest waits, and how often each thing happened. */
  worst: Record<string, number> = {};
  counts: Record<string, number> = {};
  /** When the last step that lasts will have ended. */
  busyUntil = 0;
  #seed: number;
  #streams = new Map<string, Random>();

  constructor(model: CloudModel, { seed, layout }: Scenario, time: Time, plant: Plant) {
    this.#seed = seed;
    Object.assign(this, { model, time, layout, plant, bounds: model.bounds(layout) });
    for (const name of ["steady", "informed", "unmeddled"]) this[name] = new CalmClock(time);
    this.api = new ApiServer(time, this.random("UIDs"), layout.generations);
    this.checker = new Checker(this);
    this.controllers = new Deployment(this);
    this.cloud = model.create(this);
  }

  random(purpose: string): Random {
    if (!this.#streams.has(purpose)) this.#streams.set(purpose, seededRandom(this.#seed, purpose));
    return this.#streams.get(purpose);
  }

  trace(text: string) {
    this.lines.push(`${stamp(this.time.now())} ${text}`);
  }

  violate(rule: Rule, text: string) {
    if (this.violations.some((violation) => violation.rule === rule)) return;
    this.trace(`!! ${rule}: ${text}`);
    this.violations.push({ rule, at: this.time.now(), text, traceLength: this.lines.length });
  }

  crashed(error: Error) {
    this.error ??= error;
  }

  measure(name: string, value: number) {
    this.worst[name] = Math.max(this.worst[name] ?? 0, value);
  }

  count(name: string) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  /** Calls `end` after `ms`. The cluster does not come to rest before that. */
  lasting(ms: number, end: () => void) {
    this.busyUntil = Math.max(this.busyUntil, this.time.now() + ms);
    this.time.after(ms, end);
  }

  /** No bound on progress runs for `ms`. With `uninformed`, the controller may also act on old news so long. */
  disturb(ms: number, { uninformed = 0 } = {}) {
    this.steady.stopFor(ms);
    if (uninformed > 0) this.informed.stopFor(uninformed);
  }
}
