// Public IPs against the client's real buckets, on a clock that the test moves.
import { expect, test } from "vitest";
import { Rounds } from "../../../controller/azure/reconcile/rounds.ts";
import { targetOf } from "../../../shared/azure/arm/target.ts";
import { Throttle } from "../../../shared/azure/arm/throttle.ts";
import { NETWORK } from "./model.ts";

const ips = (count, method = "PUT", groupOf = () => "rg") =>
  Array.from({ length: count }, (_, at) => ({
    kind: "public IP",
    method,
    id: `${NETWORK}/publicIPAddresses/${method}-${at}`,
    outdates: [{ id: groupOf(at) }],
  }));
const GROUP = { kind: "security group", method: "PUT", id: `${NETWORK}/networkSecurityGroups/nsg` };

function open() {
  const clock = { at: 0, now: () => clock.at, after: () => () => {} };
  const throttle = new Throttle(clock);
  const arm = { msUntilRoom: (method, id, count) => throttle.msUntilRoom(method, targetOf(id), count) };
  const rounds = new Rounds(arm, clock);
  const { signal } = new AbortController();
  /** Sends what is admitted, and counts it. */
  const send = async (writes, running = 0) => {
    const admitted = rounds.admit(writes, running);
    for (const { method, id } of admitted) await throttle.admit(method, targetOf(id), signal);
    return admitted.length;
  };
  return { clock, rounds, send };
}

test("a flood goes in rounds, each when the budget has room for it and for the writes that follow", async () => {
  const { clock, rounds, send } = open();
  expect(await send(ips(400))).toBe(160);
  // 30 of the 190 are left, and 10 come each second.
  expect([await send(ips(240)), rounds.dueAt]).toEqual([0, 14_500]);
  clock.at = 14_500;
  expect([await send(ips(240)), rounds.dueAt, rounds.queued.size]).toEqual([160, Infinity, 80]);
  // The last one is no later for it: 400 writes, less 190, at 10 a second.
  expect([await send(ips(80)), rounds.dueAt]).toEqual([0, 21_000]);
});

test("a round that waits holds up no other write, no deletion and no handful", async () => {
  const { rounds, send } = open();
  await send(ips(160));
  const deletions = ips(100, "DELETE");
  expect(rounds.admit([GROUP, ...ips(100), ...deletions], 0)).toEqual([GROUP, ...deletions]);
  expect(await send(ips(20))).toBe(20);
});

test("a round fills few load balancers, the oldest write's first, and begins each that has yet to be made", () => {
  const round = (placeOf) => {
    const writes = ips(400).map((write, at) => ({ ...write, precedes: placeOf(at) }));
    return open().rounds.admit(writes, 0);
  };
  const places = round((at) => `lb-${(at + 3) % 5}`).map(({ precedes }) => precedes);
  expect([places.length, new Set(places)]).toEqual([160, new Set(["lb-3", "lb-4"])]);
  expect(round(() => undefined)).toEqual(ips(160));
});

test("a round stays in the oldest write's resource group, so that one list shows its results", () => {
  const round = open().rounds.admit(
    ips(600, "PUT", (at) => `group-${(at + 1) % 3}`),
    0,
  );
  expect([round.length, new Set(round.map(({ outdates }) => outdates[0].id))]).toEqual([
    160,
    new Set(["group-1"]),
  ]);
});

test("no more than a round is written at once", () => {
  expect(open().rounds.admit([...ips(15), ...ips(15, "DELETE")], 140)).toHaveLength(20);
});

test("a round goes after a minute, though others leave no room", () => {
  const clock = { at: 0, now: () => clock.at };
  const rounds = new Rounds({ msUntilRoom: () => 45_000 }, clock);
  const sent = [0, 45_000, 60_000, 60_001].map((at) => ((clock.at = at), rounds.admit(ips(50), 0).length));
  expect(sent).toEqual([0, 0, 50, 0]);
});
