// Whatever is left alone is done within the bounds, and says meanwhile what it waits for.
import { conditionOf } from "../../../support/harness/services.ts";
import type { NodeFact, Opening } from "../cloud.ts";
import { MINUTE, SECOND } from "../time.ts";
import type { World } from "../world.ts";
import { hasFinalizer, isUnclear, type ServiceRecord } from "./records.ts";

/** Until a Service is no longer Ready, if it is exposed; until it says what it waits for; until it warns. */
const UNREADY_MS = 15 * SECOND;
const SAYS_MS = 45 * SECOND;
const WARNS_MS = 5 * MINUTE;
/** After an obstacle has gone, the controller may still be backing off. */
const RECOVERY_MS = 90 * SECOND;

const PROBLEM_RULES = { "bad value": "silent", typo: "silent", unsupported: "refusal-unnamed" } as const;

/** Something that is not done. Its clock runs `from` the last time that it had an excuse. */
type Wait = { began: number; from: number; writes: Map<string, number> };

const seconds = (ms: number) => `${Math.round(ms / SECOND)} s`;

export class Progress {
  /** What was not done at the last look. */
  undone: string[] = [];
  #world: World;
  #waits = new Map<string, Wait>();
  #current = new Set<string>();

  constructor(world: World) {
    this.#world = world;
  }

  wrote(resource: string, firewall: boolean) {
    const { steady } = this.#world;
    for (const [key, { from, writes }] of this.#waits) {
      if (steady.since(from) < 0 || (key.startsWith("close") && !firewall)) continue;
      writes.set(resource, (writes.get(resource) ?? 0) + 1);
    }
  }

  check(services: ServiceRecord[], openings: Opening[], facts: NodeFact[]) {
    this.#current.clear();
    this.undone = [];
    const byService = Map.groupBy(openings, ({ uid }) => uid);
    for (const service of services) {
      this.#checkClosing(service, byService.get(service.uid) ?? []);
      this.#checkService(service);
    }
    for (const { node, text, holds, obstructed } of facts) {
      if (holds) continue;
      const wait = this.#wait(`${node.name} ${node.at} ${text}`, obstructed);
      this.#bound("node-late", "settle", wait, `${node.name} should ${text}`);
    }
    for (const key of this.#waits.keys()) if (!this.#current.has(key)) this.#waits.delete(key);
  }

  #wait(key: string, obstructed?: unknown): Wait {
    const { time, steady } = this.#world;
    const wait = this.#waits.get(key) ?? { began: time.now(), from: time.now(), writes: new Map() };
    this.#waits.set(key, wait);
    this.#current.add(key);
    if (obstructed) wait.from = time.now() + RECOVERY_MS;
    if (steady.since(wait.from) < 0) wait.writes.clear();
    return wait;
  }

  #bound(rule, kind: "close" | "settle", { from, writes }: Wait, text: string) {
    const world = this.#world;
    const ms = world.steady.since(from);
    const [resource, count] = [...writes].reduce((a, b) => (b[1] > a[1] ? b : a), ["", 0]);
    this.undone.push(text);
    world.measure(`${kind}Ms`, ms);
    world.measure(`${kind}Writes`, count);
    if (ms > world.bounds[`${kind}Ms`]) world.violate(rule, `after ${seconds(ms)}, ${text}`);
    if (count > world.bounds[`${kind}Writes`])
      world.violate(rule, `after ${count} writes of ${resource}, ${text}`);
  }

  #checkClosing({ uid, name, version, versions, object }: ServiceRecord, openings: Opening[]) {
    const world = this.#world;
    if (isUnclear(version.wish)) return;
    const unasked = openings.filter(({ isAsked }) => !version.wish || !isAsked(version.wish));
    if (unasked.length === 0) return;
    const { began } = this.#wait(`exposed ${uid} ${versions.length}`);
    if (conditionOf(object)?.status === "True" && world.steady.since(began) > UNREADY_MS)
      world.violate("ready-while-exposed", `${name} is Ready, but ${unasked[0].text}`);
    const closable = unasked.find(({ isClosable }) => isClosable(version.wish));
    if (!closable) return;
    const wait = this.#wait(`close ${uid} ${versions.length}`);
    this.#bound("narrowing-late", "close", wait, `${closable.text}, though ${name} no longer asks for that`);
  }

  #checkService(service: ServiceRecord) {
    const world = this.#world;
    const { uid, name, version, versions, object, warnings } = service;
    const { wish } = version;
    const { problem } = wish ?? {};
    const named = problem && warnings.some(({ text }) => text.includes(problem.word));
    if (problem && !named && world.steady.since(version.at) > SAYS_MS)
      world.violate(PROBLEM_RULES[problem.kind], `no Warning on ${name} names ${problem.word}`);
    if (isUnclear(wish)) return;

    const condition = conditionOf(object);
    const says = condition ? `${condition.reason}: ${condition.message}` : "nothing";
    const { missing, surplus } = world.checker.differencesOf(service);
    const awaited = wish ? missing[0] : hasFinalizer(object) ? "its release" : undefined;
    const unready = wish && !problem && condition?.status !== "True";
    const undone = awaited
      ? `lacks ${awaited}`
      : surplus[0]
        ? `still has ${surplus[0]}`
        : unready && "is not Ready";
    if (!undone) return;

    const obstacle = world.cloud.obstacle(service);
    const wait = this.#wait(`${uid} ${versions.length}`, obstacle);
    const rule = !object
      ? "leak"
      : problem || world.checker.hadObstacleSince(wait.from)
        ? "fault-spread"
        : "service-late";
    this.#bound(rule, "settle", wait, `${name} ${undone}. It says ${says}`);
    if (!awaited) return;

    const { began } = this.#wait(`awaited ${uid} ${versions.length}`);
    const silent = (text: string) => world.violate("silent", `${name} lacks ${awaited}, ${text}`);
    if (world.steady.since(began) > SAYS_MS && condition?.status !== "False") silent(`but says ${says}`);
    const warned = warnings.some(({ at }) => at >= began - 30 * MINUTE);
    if (world.steady.since(began) > WARNS_MS && !warned)
      silent(`and has had no Warning in ${seconds(WARNS_MS)}`);
    if (!obstacle?.named || problem) return;
    const blocked = this.#wait(`blocked ${uid} ${versions.length} ${obstacle.named}`);
    if (obstacle.named.test(says)) return;
    // It may be waiting for something else too, and name that for a while.
    const unnamed = this.#wait(`unnamed ${uid} ${versions.length} ${obstacle.named}`);
    if (
      world.steady.since(blocked.began) > SAYS_MS + RECOVERY_MS &&
      world.steady.since(unnamed.began) > SAYS_MS
    )
      silent(`but does not name ${obstacle.named.source}. It says ${says}`);
  }
}
