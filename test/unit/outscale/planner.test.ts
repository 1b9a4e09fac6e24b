// Properties of the planner, with its writes carried out on the simulator.
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { execute } from "../../../controller/outscale/reconcile/execute.ts";
import { Cache } from "../../../controller/outscale/reconcile/cache.ts";
import { Reads } from "../../../controller/outscale/api/reads.ts";
import { readInFull } from "../../../controller/outscale/commands/read-in-full.ts";
import { planCloud } from "../../../controller/outscale/plan/plan.ts";
import {
  addGoBalancer,
  CERTIFICATE,
  listenersOf,
  makeService,
  nodeOf,
} from "../../support/outscale/objects.ts";
import { newTransport } from "../../support/outscale/client.ts";
import { createCloud } from "../../support/outscale/simulator/cloud.ts";
import { systemClock } from "../../../shared/time.ts";

const { signal } = new AbortController();
const HOME = { clusterIds: ["foo"], region: "eu-west-2" };
const POLICY = { extraTags: {}, retainAddressesMs: 0, allowIdentityChange: false };
const RANGES = ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"];

const wish = fc.record({
  ports: fc.subarray([80, 443, 8443], { minLength: 1 }),
  ranges: fc.subarray(RANGES),
  local: fc.boolean(),
  annotations: fc.record(
    {
      "ssl-cert": fc.constantFrom(CERTIFICATE, `${CERTIFICATE}2`),
      "backend-protocol": fc.constantFrom("http", "ssl"),
      "proxy-protocol": fc.constant("*"),
      "target-role": fc.constantFrom("worker", "controlplane"),
      "connection-idle-timeout": fc.constantFrom("10", "20"),
    },
    { requiredKeys: [] },
  ),
});
const life = fc.record({
  fixed: fc.record(
    {
      internal: fc.constant("true"),
      instances: fc.constant("2"),
      "security-group": fc.constant("sg-shared"),
    },
    { requiredKeys: [] },
  ),
  wishes: fc.tuple(wish, wish),
});

function serviceOf({ fixed, wishes }, index, stage) {
  const { ports, ranges, local, annotations } = wishes[Math.min(stage, 1)];
  // Services that share a group get ports of their own: a conflict has its own tests.
  const pairs = ports.map((port, at) => [port + index, 30000 + index * 10 + at]);
  return makeService({
    name: `svc-${index}`,
    uid: `uid${index}`.padEnd(32, "0"),
    annotations: { ...annotations, ...fixed },
    ports: Object.fromEntries(pairs),
    loadBalancerSourceRanges: ranges,
    ...(local && { externalTrafficPolicy: "Local", healthCheckNodePort: 31000 + index }),
    deleting: stage === 2,
  });
}

const asked = ({ spec }) => (spec.sourceRanges.length ? spec.sourceRanges : ["0.0.0.0/0"]);
const admitted = (account, balancer, port) =>
  balancer.SecurityGroups.flatMap((id) => account.group(id).InboundRules)
    .filter(({ from }) => from === port)
    .map(({ source }) => source);

test("one plan converges, in any input order, admits only what is asked, and leaves others' things alone", async () => {
  async function check(lives) {
    const cloud = createCloud();
    const { account, connection } = cloud;
    const transport = newTransport(cloud.env, { connection, callsPerSecond: Infinity });
    const outscale = {
      transport,
      reads: new Reads(transport),
      identity: async () => HOME,
      policy: POLICY,
      clock: systemClock,
    };
    const nodes = [account.addVm(), account.addVm({ groups: ["sg-controlplane", "sg-node"] })].map((vm) =>
      nodeOf(vm),
    );
    addGoBalancer(cloud, { tags: { "OscK8sClusterID/bar": "owned" } });
    account.addGroup("sg-shared");
    account.addRule("sg-shared", "10.9.0.0/16", 22);
    account.addRule("sg-worker", "sg-shared", 9100);
    const foreign = () =>
      JSON.stringify([
        account.balancers[0],
        account.group("sg-foo"),
        account.group("sg-shared").InboundRules[0],
      ]);
    const before = foreign();

    for (const stage of [0, 1, 2]) {
      const services = lives.map((item, index) => serviceOf(item, index, stage));
      const balancersOf = ({ uid }) =>
        account.balancers.filter(({ Tags }) => Tags.some(({ Value }) => Value === uid));
      const read = () => readInFull(outscale, { services, nodes }, () => true, signal);
      const { plan, snapshot } = await read();

      const reversed = (map) => new Map([...map].reverse());
      const shuffled = {
        ...snapshot,
        vms: snapshot.vms.toReversed(),
        subnets: snapshot.subnets.toReversed(),
        loadBalancers: reversed(snapshot.loadBalancers),
        groups: reversed(snapshot.groups),
      };
      const writesOf = (some) =>
        some.services.map(({ writes }) => writes.map((write) => JSON.stringify(write)).sort());
      expect(
        writesOf(
          planCloud(
            { services, nodes: nodes.toReversed() },
            { snapshot: shuffled, identity: HOME, policy: POLICY },
          ),
        ),
      ).toEqual(writesOf(plan));

      for (const [index, { writes }] of plan.services.entries()) {
        const service = services[index];
        const everAsked = [
          ...asked(service),
          ...(stage > 0 ? asked(serviceOf(lives[index], index, stage - 1)) : []),
        ];
        const onDone = () => {
          for (const balancer of balancersOf(service)) {
            for (const { LoadBalancerPort } of balancer.Listeners)
              expect(everAsked).toEqual(
                expect.arrayContaining(admitted(account, balancer, LoadBalancerPort)),
              );
          }
        };
        expect(await execute(outscale, new Cache(outscale), { writes, onDone }, signal)).toEqual(new Map());
      }

      const again = (await read()).plan.services;
      expect(again.map(({ writes, verdict }) => [writes, verdict.state])).toEqual(
        services.map(() => [[], stage < 2 ? "ready" : "released"]),
      );
      expect(foreign()).toBe(before);
      for (const service of stage < 2 ? services : []) {
        expect(balancersOf(service).length).toBeGreaterThan(0);
        for (const balancer of balancersOf(service)) {
          expect(listenersOf(balancer)).toHaveLength(service.spec.ports.length);
          for (const { port } of service.spec.ports)
            expect(admitted(account, balancer, port).sort()).toEqual(asked(service));
        }
      }
    }
    expect([account.balancers.length, account.groups.length]).toEqual([1, 5]);
    expect(["sg-worker", "sg-controlplane"].map(account.rules)).toEqual([
      ["tcp 8080 sg-foo", "tcp 9100 sg-shared"],
      [],
    ]);
  }

  await fc.assert(fc.asyncProperty(fc.array(life, { minLength: 1, maxLength: 3 }), check), {
    seed: 6,
    numRuns: process.env.SOAK ? 400 : 12,
    endOnFailure: true,
  });
}, 900_000);
