// Whom a write of the security group is for, what waits for it, and when a Service counts as overexposed.
import { describe, expect, test } from "vitest";
import { GROUP_ID, NETWORK } from "./model.ts";
import {
  access,
  BY_ADDRESS,
  cluster,
  DENY,
  due,
  FRIENDS,
  gone,
  ILB,
  INTERNAL,
  LB,
  on,
  ports,
  refusing,
  svc,
  uidOf,
  waiting,
} from "./story.ts";

const HA = { ...INTERNAL, "azure-load-balancer-enable-high-availability-ports": "true" };
const NARROWER = { loadBalancerSourceRanges: ["192.0.2.0/25"] };
const served = (...services) => cluster({ config: BY_ADDRESS }, ...services);

function afterFirstWrite(model, service) {
  model.put(service);
  model.apply(model.step().writes.find(({ id }) => id === GROUP_ID));
  return model;
}

test("the group is neither tagged nor repaired while no Service is being served", () => {
  const model = cluster({ config: { tags: "env=test" } }, waiting("web"));
  model.setState(GROUP_ID, "Failed");
  expect([due(model), model.find(GROUP_ID).tags]).toEqual([[], undefined]);
});

test("a Failed group is written again for the Services that are new or leaving", () => {
  const model = afterFirstWrite(served(svc("old"), svc("new"), svc("leaving")), gone("leaving"));
  model.services[1] = { ...model.services[1], ingress: [] };
  model.setState(GROUP_ID, "Failed");
  expect(due(model)).toEqual(["PUT nsg for new leaving @repair"]);
});

test("a write to a Failed group leaves alone a Service that only waits for its turn", () => {
  const model = served(svc("a"));
  model.setState(GROUP_ID, "Failed");
  model.history = { selectBatch: (_, asking) => asking.filter((requester) => requester !== uidOf("a")) };
  expect(access(afterFirstWrite(model, svc("a", {}, FRIENDS)))).toEqual([
    "Allow Tcp 80 from Internet to 240.0.0.1",
  ]);
});

test("new rules take their priorities in the order of the Services that get them", () => {
  const model = served(waiting("a", {}, FRIENDS), svc("b", on("x")), svc("c", on("y"), FRIENDS));
  expect(
    model.securityRules.map(({ properties: rule }) => `${rule.priority} ${rule.sourceAddressPrefix}`),
  ).toEqual(["500 Internet", "501 192.0.2.0/24"]);
});

test("a write says what it changes for each Service, so that a repeat is noticed", () => {
  const model = served(svc("web"));
  model.put(svc("web", {}, FRIENDS));
  expect(
    model
      .plan()
      .writes[0].changes.get(uidOf("web"))
      .replace(/k8s-azure-lb\w+/g, "RULE"),
  ).toBe(" +240.0.0.1 RULE -240.0.0.1 RULE 80");
});

describe("the load balancer does not wait for a port to close", () => {
  test("at an address that one of its Services has alone", () => {
    const model = served(
      svc("a", on("x")),
      svc("b", { "azure-additional-public-ips": "203.0.113.1" }, ports(82)),
    );
    expect(due(model, svc("a", on("x"), ports(81)))).toEqual(["PUT nsg for a", "PUT k8s for a"]);
  });

  test("in a group that has failed for two minutes", () => {
    const model = served(svc("web", INTERNAL, FRIENDS));
    model.setState(GROUP_ID, "Failed");
    expect(due(model, svc("web", INTERNAL, { ...FRIENDS, ...ports(81) }))).not.toContain(
      "PUT k8s-internal for web",
    );
    model.history = { waitedMs: () => 120_000 };
    expect(due(model)).toContain("PUT k8s-internal for web");
  });

  test("if Azure refuses that, and HA ports forward it anyway", () => {
    const model = served(svc("web", HA, { ...FRIENDS, ...ports(80, 81) }));
    model.history = { ...refusing(GROUP_ID, uidOf("web")), waitedMs: () => 120_000 };
    expect(due(model, svc("web", { ...HA, "azure-load-balancer-tcp-idle-timeout": "9" }, FRIENDS))).toEqual([
      "PUT k8s-internal for web",
    ]);
  });
});

test.each([
  ["waits for a successor whose deny rule is coming", {}, ["PUT nsg for new"]],
  [
    "does not wait for one whose deny rule Azure refuses",
    refusing(GROUP_ID, uidOf("new")),
    ["DELETE k8s for old"],
  ],
])("a load balancer's last Service %s", (_, history, writes) => {
  const model = afterFirstWrite(served(svc("old")), gone("old"));
  model.history = history;
  expect(due(model, svc("new", { ...on("x"), ...DENY }, FRIENDS))).toEqual(writes);
});

describe("a Service is overexposed", () => {
  const unread = (model) => {
    model.cloud.observed.get(`${NETWORK}/loadBalancers`.toLowerCase()).neverRead = true;
    model.reads = { loadBalancers: "slow" };
    return model;
  };
  const withoutRules = (model) => (
    model.edit(LB, ({ properties }) => (properties.loadBalancingRules = [])),
    model
  );
  const groupBusy = (model) => (model.setState(GROUP_ID, "Updating"), model);
  const INSIDE = svc("web", INTERNAL, FRIENDS);
  const closed = () => afterFirstWrite(served(svc("web")), INSIDE);
  function onBothSides() {
    const model = closed();
    model.apply(model.step().writes.find(({ id }) => id === ILB));
    return model;
  }
  const UNRULED = { port_81_no_lb_rule: "true" };

  test.each([
    ["when HA ports admit too much", true, () => served(svc("web", HA, FRIENDS)), svc("web", HA, NARROWER)],
    [
      "not when they only lose their deny rule",
      false,
      () => served(svc("web", { ...HA, ...DENY }, FRIENDS)),
      svc("web", HA, FRIENDS),
    ],
    [
      "when its sources narrow before its load balancer has been read",
      true,
      () => unread(served(svc("web"))),
      svc("web", {}, FRIENDS),
    ],
    [
      "or it then lacks its deny rule",
      true,
      () => unread(served(svc("web", {}, FRIENDS))),
      svc("web", DENY, FRIENDS),
    ],
    [
      "not when nothing is forwarded",
      false,
      () => withoutRules(served(svc("web"))),
      svc("web", DENY, FRIENDS),
    ],
    [
      "not on a port that is not forwarded",
      false,
      () => served(svc("web", UNRULED, ports(80, 81))),
      waiting("web"),
    ],
    [
      "while it is still public, and its closing is not confirmed",
      true,
      () => groupBusy(onBothSides()),
      INSIDE,
    ],
    ["not once its public rules have gone", false, () => groupBusy(withoutRules(closed())), INSIDE],
    ["not for a busy group alone", false, () => groupBusy(served(INSIDE)), INSIDE],
  ])("%s", (_, overexposed, arrange, service) => {
    const model = arrange();
    model.put(service);
    expect(model.verdict("web").overexposed).toBe(overexposed);
  });
});
