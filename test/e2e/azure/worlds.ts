import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { GO_CONTROLLER_RULES, startCluster } from "../../support/harness/index.ts";
import { startWorld, type WorldOptions } from "../../support/azure/world.ts";
import { watchInvariants } from "./invariants.ts";

type Options = WorldOptions & { exposure?: boolean };

/**
 * One cluster for the file, and functions that make a test's own world on it. The controller has only
 * the rights that the Go provider's chart grants, and the invariants are checked throughout.
 */
export function useWorlds() {
  let cluster, kubeconfig, open;

  beforeAll(async () => {
    cluster = await startCluster();
    ({ kubeconfig } = await cluster.user("cloud-controller-manager", GO_CONTROLLER_RULES));
  });
  afterAll(() => cluster?.stop());

  async function close() {
    const world = open;
    open = undefined;
    if (!world) return;
    world.invariants.stop();
    const violations = await world.invariants.violations();
    await world.stop();
    expect(violations).toEqual([]);
  }
  afterEach(close);

  async function newWorld({ exposure, ...options }: Options = {}) {
    await close();
    const world = await startWorld({ cluster, kubeconfig, ...options });
    return (open = { ...world, invariants: watchInvariants(world, { exposure }) });
  }

  /** With the scale set "pool", whose three instances are `machines`, and a running controller. */
  async function runningWorld({ ipv6, ...options }: Options & { ipv6?: boolean } = {}) {
    const world = await newWorld(options);
    const machines = await world.addScaleSet("pool", 3, { ipv6 });
    world.startController();
    return { ...world, machines };
  }

  return { newWorld, runningWorld };
}
