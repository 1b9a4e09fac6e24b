// Writes that fail, or whose outcome the controller never learns, while Services come and go.
import { expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import { exposure, IP_POOLS } from "./lookups.ts";
import { useWorlds } from "./worlds.ts";

const { runningWorld } = useWorlds();

const isBalancerPut = ({ method, type }) => method === "PUT" && type === "loadBalancers";

/** For a second from the next read, the load balancers are shown as they were before now. */
function lagBehind(azure) {
  const now = Date.now();
  let until;
  azure.inject({ kind: "read", id: /\/loadBalancers/i }, () =>
    Date.now() < (until ??= Date.now() + 1000) ? faults.staleRead(Date.now() - now + 20) : undefined,
  );
}

test.each(["lostReply", "serverErrorAfterEffect", "failedOperation", "restart"])(
  "a Service that is deleted during its first write leaves nothing, after a %s and a lagging read",
  async (mishap) => {
    const { azure, services, ...world } = await runningWorld({ config: IP_POOLS });
    await services.serve("stays", exposure(true));
    await world.settle();
    const undo = azure.beforeWrite(async (call) => {
      if (!isBalancerPut(call)) return undefined;
      undo();
      if (mishap === "restart") await world.stopControllers();
      await services.delete("web");
      lagBehind(azure);
      if (mishap !== "restart") return faults[mishap]();
      world.startController();
    });
    await services.create("web", exposure(true));
    await services.gone("web");
    expect(azure.listeners()).toHaveLength(1);
  },
);

test("a Service is not released while a failed load balancer that it has left still forwards for it", async () => {
  const { azure, services } = await runningWorld({ config: IP_POOLS });
  await services.serve("stays", exposure(true));
  await services.serve("web", exposure(true));
  const failing = azure.inject({ method: "PUT", id: /\/kubernetes-internal$/ }, faults.failedOperation());
  await services.change("web", exposure(false));
  await services.waitFor("the removal to fail", () => failing.hits > 0);
  await services.delete("web");
  await services.waitFor("the public side to go", () => !azure.get("loadBalancers/kubernetes"));
  const { hits } = failing;
  await services.waitFor("more tries", () => failing.hits > hits + 1);
  expect(services.get("web")).toBeDefined();
  failing.clear();
  await services.gone("web");
});
