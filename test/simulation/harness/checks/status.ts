// What the controller writes to Services and Nodes, judged by what the cloud holds at that moment.
import { addressesOf, conditionOf } from "../../../support/harness/services.ts";
import type { Wish } from "../cloud.ts";
import { SECOND } from "../time.ts";
import type { World } from "../world.ts";
import { hasFinalizer, type NodeRecord, type ServiceRecord, type Version } from "./records.ts";

/** How long the controller keeps a finalizer on after a write whose outcome it has not seen. */
const DOUBT_MS = 10 * SECOND;

export function checkServiceWrite(world: World, service: ServiceRecord, previous) {
  const { cloud, checker } = world;
  const { name, object, addresses } = service;
  if (hasFinalizer(previous) && !hasFinalizer(object)) {
    const [left] = cloud.surplus(service, undefined);
    // No read can show what an unseen write made until reads catch up. It still has to go, or it is a leak.
    const { byMs, until } = world.readLag;
    const unseenAt = checker.outcomeUnseenAt;
    const unknowable = byMs > DOUBT_MS && unseenAt < until && world.time.now() - unseenAt < byMs + SECOND;
    if (left && !unknowable)
      world.violate("released-too-early", `${name} lost its finalizer, but the cloud still has ${left}`);
    return;
  }

  const lost = addressesOf(previous).find((address) => !addresses.includes(address));
  const places = new Set(service.versions.slice(service.addressedFrom).map(({ wish }) => wish?.address));
  if (lost && places.size === 1 && service.addressedFrom !== undefined)
    world.violate("address-lost", `${name} had ${lost}, and now has [${addresses}]`);

  const shows = addresses.some((address) => !addressesOf(previous).includes(address));
  if (shows) service.addressedFrom = service.versions.indexOf(service.inPlay()[0]);
  // The controller cannot know at once what someone has changed by hand.
  if (world.unmeddled.since() < 0) return;

  const lacking = (version: Version, wish: Wish) =>
    cloud.missing(service, wish, addresses, checker.nodesBefore(version));
  function demand(rule, claim: string, versions: Version[], problemsOf: typeof lacking) {
    const problems = versions.flatMap((version) => version.admits.map((wish) => problemsOf(version, wish)));
    if (problems.every(({ length }) => length > 0))
      world.violate(
        rule,
        `${name} ${claim}, but lacks ${problems.at(-1)?.[0] ?? "a version that asks for that"}`,
      );
  }
  if (shows) demand("address-too-early", `shows ${addresses}`, service.inPlay(), lacking);

  const [before, now] = [conditionOf(previous), conditionOf(object)];
  if (now?.status !== "True") return;
  if (before?.status === "True" && before.observedGeneration === now.observedGeneration) return;
  const openings = cloud.openings().filter(({ uid }) => uid === service.uid);
  const claimed = service.inPlay().filter(({ generations }) => generations.has(now.observedGeneration));
  demand("ready-too-early", "is Ready", claimed, (version, wish) => [
    ...lacking(version, wish),
    ...openings.flatMap(({ isAsked, text }) => (isAsked(wish) ? [] : `an end to "${text}"`)),
  ]);
}

export function checkNodeWrite(world: World, node: NodeRecord, previous) {
  if (!node.machineExists) return;
  if (!node.exists) return world.violate("node-dropped", `${node.name} was deleted, but its machine exists`);
  const [before, now] = [previous, node.object].map(
    (object) => conditionOf(object, "NetworkUnavailable")?.status,
  );
  if (before === "False" && now === "True" && world.unmeddled.since() >= 0)
    world.violate("fact-erased", `${node.name} was routed, and is now said not to be`);
}
