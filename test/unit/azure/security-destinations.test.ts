// What each Service lays claim to at each address of the security group. Rules are opened and closed on that alone.
import { describe, expect, test } from "vitest";
import { PlanBuilder } from "../../../controller/azure/plan/builder.ts";
import { findUses } from "../../../controller/azure/plan/changes/security-destinations.ts";
import { NETWORK, node } from "./model.ts";
import {
  access,
  after,
  BY_ADDRESS,
  cluster,
  DENY,
  DIRECT,
  DUAL,
  FRIENDS,
  gone,
  ILB,
  INTERNAL,
  ipOf,
  LB,
  on,
  pinned,
  ports,
  prefixOf,
  securityRule,
  seedRules,
  svc,
  uidOf,
  waiting,
} from "./story.ts";

const [OWN, X, EXTRA, NODE, PRIVATE] = ["240.0.0.1", "203.0.113.1", "198.51.100.7", "10.0.0.4", "10.0.5.5"];
const ADDITIONAL = { "azure-additional-public-ips": EXTRA };
const AT_PRIVATE = { ...INTERNAL, ...pinned(PRIVATE) };
const FRIENDS_80 = "Tcp 80 from 192.0.2.0/24";
const served = (...services) => cluster({ config: BY_ADDRESS }, ...services);
const reporting = (ip) => ({ ingress: [{ ip }] });

function usesAfter(model, ...changes) {
  for (const change of changes) model.put(change);
  const { network, models, pools } = model.plan();
  return findUses(new PlanBuilder(model.input), network, models, pools);
}

/** That of the Service named web. */
function useAt(address, model, ...changes) {
  const use = usesAfter(model, ...changes)
    .uses.get(address)
    ?.find(({ uid }) => uid === uidOf("web"));
  const wants = use?.wants?.map((spec) =>
    spec.allow ? `${spec.protocol} ${spec.ports} from ${spec.sources}` : "deny",
  );
  return use && { ...use, wants, forwarded: [...use.forwarded], declared: [...use.declared] };
}

/** A new leader, and no address in any status. */
function forgetful(model) {
  model.services = model.services.map((item) => ({ ...item, ingress: [] }));
  model.restart();
  return model;
}

const withRules = (model, change, id = LB) => (
  model.edit(id, ({ properties }) => void change(properties.loadBalancingRules)),
  model
);
const withoutRules = (model, id) => withRules(model, (rules) => rules.splice(0), id);
const halfFloating = (model) =>
  withRules(model, ([{ properties }]) => (properties.enableFloatingIP = !properties.enableFloatingIP));
const inState = (model, state, id = LB) => (model.setState(id, state), model);

describe("an address is ours alone", () => {
  const NIC = { id: `${NETWORK}/networkInterfaces/vm/ipConfigurations/main` };
  const addRule = (name) => (rules) =>
    rules.push({ name, properties: { ...rules[0].properties, frontendPort: 99 } });
  const TWINS = `${prefixOf("twin")}-TCP-99`;
  const takenOver = (model) => withRules(model, (rules) => (rules[0].name = TWINS));
  function onInterface() {
    const model = served();
    model.plan();
    model.edit(`${NETWORK}/publicIPAddresses/x`, ({ properties }) => (properties.ipConfiguration = NIC));
    return model;
  }
  test.each([
    ["if nothing uses the Service's IP", true, X, served, gone("web", on("x"))],
    [
      "if its IP is on a frontend without rules",
      true,
      OWN,
      () => withoutRules(served(svc("web"))),
      svc("web"),
    ],
    [
      "beside a rule that a person made",
      true,
      OWN,
      () => withRules(served(svc("web")), addRule("ssh")),
      svc("web"),
    ],
    ["not if its IP is on an interface", false, X, onInterface, gone("web", on("x"), reporting(X))],
    ["not for being in the status", false, EXTRA, served, gone("web", on("x"), reporting(EXTRA))],
    [
      "not if another cluster has the rules on its IP",
      false,
      X,
      () => takenOver(served(svc("a", on("x")))),
      gone("web", on("x"), reporting(X)),
    ],
    [
      "not if two clusters have rules on it",
      false,
      X,
      () => withRules(served(svc("a", on("x"))), addRule(TWINS)),
      gone("web", {}, reporting(X)),
    ],
    [
      "and not at all if only another cluster has it",
      undefined,
      X,
      () => takenOver(served(svc("a", on("x")))),
      gone("web", {}, reporting(X)),
    ],
    [
      "and not at all if an interface has an IP that the Service never had",
      undefined,
      X,
      onInterface,
      gone("web", on("x")),
    ],
  ])("%s", (_, exclusive, address, arrange, service) => {
    expect(useAt(address, arrange(), service)?.exclusive).toBe(exclusive);
  });
});

describe("a rule of Go up to 1.28", () => {
  function withOldRules() {
    const model = served();
    seedRules(
      model,
      ["*", PRIVATE].map((to, at) =>
        securityRule(`${prefixOf("web")}-TCP-8${at}-Internet`, "Internet", to, 80 + at),
      ),
    );
    return model;
  }
  test.each([
    ["goes with its Service", gone("web"), []],
    ["goes once every address is known", svc("web", on("x")), []],
    ["stays while one is not", svc("web", on("x"), DUAL), undefined],
    ["stays while the Service waits", waiting("web", on("x")), undefined],
  ])("%s", (_, service, wants) => {
    expect(useAt("*", withOldRules(), service)).toMatchObject({ wants, exclusive: true, needsDeny: false });
  });

  test("does not make its address ours alone", () => {
    expect(useAt(PRIVATE, withOldRules(), gone("web")).exclusive).toBe(false);
  });
});

describe("a deny rule has to stay", () => {
  function begun(annotations) {
    const model = served();
    model.put(svc("web", { ...on("x"), ...annotations }, FRIENDS));
    model.step();
    return model;
  }
  test.each([
    [
      "while the load balancer is in doubt",
      true,
      OWN,
      () => inState(served(svc("web")), "Updating"),
      svc("web"),
    ],
    [
      "then also at a new address",
      true,
      EXTRA,
      () => inState(served(svc("web")), "Updating"),
      svc("web", ADDITIONAL),
    ],
    [
      "and at the nodes",
      true,
      NODE,
      () => inState(withoutRules(served(svc("web", DIRECT))), "Updating"),
      svc("web", DIRECT),
    ],
    [
      "not at a new address for an old port",
      false,
      EXTRA,
      () => served(svc("web")),
      svc("web", ADDITIONAL, ports(81)),
    ],
    [
      "where a waiting Service that wants one was about to be",
      true,
      X,
      () => begun(DENY),
      waiting("web", { ...on("x"), ...DENY }, FRIENDS),
    ],
    ["not if it wants none", false, X, () => begun({}), waiting("web", on("x"), FRIENDS)],
    ["not where it has never been", false, X, served, waiting("web", { ...on("x"), ...DENY }, FRIENDS)],
  ])("%s", (_, needsDeny, address, arrange, service) => {
    expect(useAt(address, arrange(), service).needsDeny).toBe(needsDeny);
  });
});

describe("a private address is opened", () => {
  const web = (...numbers) => svc("web", AT_PRIVATE, { ...FRIENDS, ...ports(...numbers) });
  test.each([
    ["on no port before it is forwarded", "on forwarded ports", served, web(80)],
    ["nor on a second port", "on forwarded ports", () => served(web(80)), web(80, 81)],
    ["freely once all are forwarded", undefined, () => served(web(80)), web(80)],
    [
      "only on confirmed ports if the load balancer has failed since",
      "on forwarded ports",
      () => inState(served(web(80)), "Failed", ILB),
      web(80),
    ],
    [
      "not on the word of a first write that has failed",
      "on open ports",
      () => forgetful(inState(served(web(80)), "Failed", ILB)),
      web(80),
    ],
  ])("%s", (_, adds, arrange, service) => {
    expect(useAt(PRIVATE, arrange(), service).adds).toBe(adds);
  });
});

describe("an address that the Service is leaving", () => {
  test("is known by its frontend alone", () => {
    expect(useAt(OWN, forgetful(served(svc("web"))), svc("web", on("x")))).toMatchObject({
      forwarded: ["tcp 80"],
      wants: ["Tcp 80 from Internet"],
    });
  });

  test.each([
    [
      "closes at once if it is public and the Service is not",
      OWN,
      () => served(svc("web", {}, FRIENDS)),
      svc("web", INTERNAL, FRIENDS),
      [],
    ],
    [
      "also when it has lost its rules, and the Service waits",
      OWN,
      () => withoutRules(served(svc("web", {}, FRIENDS))),
      waiting("web", INTERNAL, FRIENDS),
      [],
    ],
    [
      "stays open meanwhile if it is private",
      OWN,
      () => served(svc("web", INTERNAL, FRIENDS)),
      svc("web", AT_PRIVATE, FRIENDS),
      [FRIENDS_80],
    ],
    [
      "closes at once if nothing forwards from it",
      EXTRA,
      served,
      svc("web", on("x"), { ...FRIENDS, ...reporting(EXTRA) }),
      [],
    ],
  ])("%s", (_, address, arrange, service, wants) => {
    expect(useAt(address, arrange(), service).wants).toEqual(wants);
  });

  test("is not kept open for a load balancer in doubt if it never served", () => {
    const model = served(svc("web", on("y"), FRIENDS));
    model.put(svc("web", {}, FRIENDS));
    model.apply(model.step().writes[0]);
    expect(useAt(OWN, inState(model, "Updating"), svc("web", on("x"), FRIENDS)).wants).toEqual([]);
  });

  test("closes at once if it has to be replaced, even if the other family's has not", () => {
    const model = served(svc("web", { "azure-pip-ip-tags": "RoutingPreference=Internet" }, DUAL));
    model.edit(ipOf("web"), ({ properties }) => (properties.ipTags = []));
    expect(useAt(OWN, model).wants).toEqual([]);
  });
});

describe("a Service that waits", () => {
  const BOTH = { ports: ["TCP", "UDP"].map((protocol) => ({ port: 53, protocol, nodePort: 30053 })) };
  const WIDER = { "azure-allowed-service-tags": "Internet", "azure-allowed-ip-ranges": "192.0.2.0/24" };
  const SHUT = { ...DIRECT, ...DENY };
  test.each([
    ["has no ports where it is not yet", X, served, waiting("web", on("x")), { declared: [] }],
    [
      "keeps both protocols open",
      OWN,
      () => served(svc("web", {}, BOTH)),
      waiting("web", {}, BOTH),
      { wants: ["Tcp 53 from Internet", "Udp 53 from Internet"] },
    ],
    [
      "is not opened to the internet",
      OWN,
      () => served(svc("web", {}, FRIENDS)),
      waiting("web", WIDER),
      { wants: [FRIENDS_80] },
    ],
    [
      "gets its deny rule if any port floats",
      OWN,
      () => halfFloating(served(svc("web", {}, ports(80, 81)))),
      waiting("web", DENY, FRIENDS),
      { wants: [FRIENDS_80, "deny"] },
    ],
    [
      "gets its deny rule at the nodes, and no new port",
      NODE,
      () => served(svc("web", DIRECT)),
      waiting("web", SHUT, FRIENDS),
      { wants: ["Tcp 30080 from 192.0.2.0/24", "deny"], adds: "on open ports" },
    ],
    [
      "gets none there if it is about to float",
      NODE,
      () => served(svc("web", DIRECT)),
      waiting("web", DENY, FRIENDS),
      { wants: ["Tcp 30080 from 192.0.2.0/24"] },
    ],
    [
      "asks for none there before it forwards",
      NODE,
      () => served(svc("a", SHUT, FRIENDS)),
      waiting("web", SHUT, { ...FRIENDS, ...ports(81) }),
      { wants: ["Tcp 30081 from 192.0.2.0/24"] },
    ],
  ])("%s", (_, address, arrange, service, use) => {
    expect(useAt(address, arrange(), service)).toMatchObject(use);
  });

  test("has no part in another's allow rule at the nodes", () => {
    expect(useAt(NODE, served(svc("a", DIRECT)), waiting("web", DIRECT, ports(81)))).toBeUndefined();
  });
});

describe("at the nodes", () => {
  const BOTH_OPEN = ["Allow Tcp 30080 from Internet to 10.0.0.4,10.0.0.5"];

  test("a Service that has failed still follows them, with or without a status", () => {
    const model = forgetful(served(svc("web", DIRECT)));
    model.reads = { publicIPAddresses: 500 };
    model.nodes.push(node(2));
    expect(access(after(model))).toEqual([`${BOTH_OPEN},10.0.0.6`]);
  });

  test("nothing opens while any rule of the other side sends to them", () => {
    const model = halfFloating(served(svc("web", DIRECT, ports(80, 81))));
    expect(useAt(NODE, model, svc("web", { ...DIRECT, ...INTERNAL }, FRIENDS)).adds).toBe("nothing");
  });

  test("a port that has no node port is not opened", () => {
    const spec = { ports: [{ port: 80, nodePort: 30080 }, { port: 81 }] };
    expect(access(served(svc("web", { ...DIRECT, port_81_no_lb_rule: "true" }, spec)))).toEqual(BOTH_OPEN);
  });

  test.each([
    ["after its rules were deleted by hand", withoutRules],
    ["under a new leader, with half of it done", (model) => forgetful(halfFloating(model))],
  ])("the ports of a Service that starts to float close %s", (_, spoil) => {
    const model = spoil(served(svc("web", DIRECT, ports(80, 81))));
    expect(access(after(model, svc("web", {}, ports(80, 81))))).toEqual([
      `Allow Tcp 80,81 from Internet to ${OWN}`,
    ]);
  });

  test.each([
    ["by its pool", BY_ADDRESS, () => []],
    ["by having departed", {}, (nodes) => nodes],
  ])("one that has gone is known %s, and closed", (_, config, departed) => {
    const model = cluster({ config }, svc("web", DIRECT));
    model.departed = departed(model.nodes.splice(1));
    expect(access(after(model))).toEqual([`Allow Tcp 30080 from Internet to ${NODE}`]);
  });

  test("an address that is only in another Service's pool is not the Service's", () => {
    const model = served(svc("web", DIRECT), svc("inner", INTERNAL));
    const member = { name: "unknown", properties: { ipAddress: "10.0.0.9" } };
    model.edit(ILB, ({ properties }) =>
      properties.backendAddressPools[0].properties.loadBalancerBackendAddresses.push(member),
    );
    seedRules(model, [securityRule("k8s-azure-lb_theirs", "Internet", "10.0.0.9", 30080)]);
    expect(useAt("10.0.0.9", model)).toBeUndefined();
  });

  test("a deny rule is a Service's concern only until it is known not to be", () => {
    const model = served(svc("web", DIRECT));
    model.departed = [node(2)];
    seedRules(model, [
      securityRule("k8s-azure-lb_deny-all_IPv4", "*", "10.0.0.6", "*", { access: "Deny", protocol: "*" }),
    ]);
    expect(useAt("10.0.0.6", model)).toBeUndefined();
    model.restart();
    expect(useAt("10.0.0.6", model).wants).toEqual([]);
  });

  test("room goes to the oldest Services, for an entry per allow rule and node", () => {
    const model = served(svc("floating", DIRECT, ports(90)));
    const others = Array.from({ length: 3992 }, (_, at) => `10.9.${at >> 8}.${at & 255}`);
    seedRules(model, [securityRule("k8s-azure-lb_theirs", "Internet", others, 80)]);
    const { noRoom } = usesAfter(
      model,
      svc("floating", {}, ports(91)),
      waiting("waiting", DIRECT, ports(80)),
      svc("four", { ...DIRECT, "azure-allowed-service-tags": "AzureCloud,Storage" }, ports(81)),
      svc("two", { ...DIRECT, ...DENY }, { ...FRIENDS, ...ports(82) }),
      svc("late", DIRECT, ports(83)),
    );
    expect(noRoom).toEqual([uidOf("late")]);
  });
});
