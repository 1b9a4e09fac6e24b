// The fixture is what the controller built from commit 4134c33 left in an API server and in the simulator.
import { expect, test } from "vitest";
import { toNode } from "../../../controller/cluster/node.ts";
import { toService } from "../../../controller/cluster/service.ts";
import { planStatus } from "../../../controller/services/status.ts";
import { contentsOf, newRig } from "../../support/outscale/rig.ts";
import stored from "./stored-by-4134c33.json" with { type: "json" };

test("all that the last release stored is taken over with no write, and can be deleted whole", async () => {
  const rig = await newRig();
  const services = stored.services.map((raw) => toService(raw));
  Object.assign(rig.account, structuredClone(stored.account));
  Object.assign(rig.state(), { services, nodes: stored.nodes.map(toNode) });
  expect(await rig.plan()).toMatchObject({ changes: [], verdicts: { size: 7 } });

  await rig.passes();
  expect(rig.cloud.calls.filter(({ write }) => write)).toEqual([]);
  for (const service of services) {
    const verdict = rig.verdict(service.key);
    const { path, ...rest } = verdict;
    expect([verdict.state, verdict.notices, planStatus(service, rest)]).toEqual(["ready", [], undefined]);
    // The one thing that is new, from the first resync on.
    expect(path).toEqual({});
  }

  await Promise.all(services.map(({ name, uid }) => rig.changeType({ name, uid })));
  expect(contentsOf(rig)).toEqual(["sg-mine", "sg-extra"]);
});
