// What keeps a public IP from being deleted or rewritten, and who gets one that is left.
import { describe, expect, test } from "vitest";
import { NETWORK } from "./model.ts";
import {
  after,
  BY_ADDRESS,
  cluster,
  DUAL,
  due,
  gone,
  ip,
  ipOf,
  LB,
  next,
  on,
  pinned,
  ports,
  prefixOf,
  refusing,
  standing,
  svc,
  uidOf,
} from "./story.ts";

const IPS = `${NETWORK}/publicIPAddresses`;
const AT_A = pinned("240.0.0.1");
const RETAINING = { flags: { retainAddressesMs: 3_600_000 } };
const ROUTED = { "azure-pip-ip-tags": "RoutingPreference=Internet" };
const LABEL = { "azure-dns-label-name": "shop" };
const tagged = (text) => ({ "azure-pip-tags": text });
const served = ({ config, ...options }, ...services) =>
  cluster({ ...options, config: { ...BY_ADDRESS, ...config } }, ...services);
const users = (model) => model.find(ipOf("a"))?.tags["k8s-azure-service"];
const retag = (model, tags) => model.edit(ipOf("a"), (item) => Object.assign(item.tags, tags));

/** Takes the changes as far as they go while a's IP is busy, so that all who leave it do so in the next plan. */
function upToTheIp(model, ...changes) {
  model.setState(ipOf("a"), "Updating");
  after(model, ...changes).setState(ipOf("a"), "Succeeded");
  return model;
}

describe("an IP that is left", () => {
  test("stays with all who remain on it", () => {
    const [b, c, d] = ["b", "c", "d"].map((name, at) => svc(name, AT_A, ports(81 + at)));
    const model = upToTheIp(served({}, svc("a"), b, c, d), gone("a"), gone("b", AT_A, ports(81)));
    expect(next(model)).toMatchInlineSnapshot(`
      a is waiting: public IP k8s-<a>
      b is waiting: public IP k8s-<a>
      c is ready at 240.0.0.1
      d is ready at 240.0.0.1
      1. PUT public IP k8s-<a> for a b: ~ tag k8s-azure-service: value default/a,default/b,default/c,default/d -> default/c,default/d
    `);
  });

  test("stays for a Service that only its tag knows of", () => {
    const model = served({}, svc("a"));
    retag(model, { "k8s-azure-service": "default/a,default/unknown" });
    expect(users(after(model, gone("a")))).toBe("default/unknown");
  });

  test.each([
    [
      "passes to a held Service that pins it",
      svc("b", { ...AT_A, "azure-allowed-ip-ranges": "x" }),
      "default/b",
    ],
    ["does not pass to a Service that is leaving too", gone("b", AT_A), undefined],
  ])("%s", (_, other, heir) => {
    expect(users(after(upToTheIp(served({}, svc("a")), gone("a")), other))).toBe(heir);
  });

  test("is named at once if it is busy", () => {
    const model = served({}, svc("a"));
    model.setState(ipOf("a"), "Updating");
    model.put(gone("a"));
    expect(model.verdict("a").message).toBe(`public IP k8s-${prefixOf("a")}, which is in the Updating state`);
  });

  test("and still shows its frontend goes only once it has been read after the load balancer", () => {
    const model = upToTheIp(served({}, svc("a")), gone("a"));
    model.edit(
      ipOf("a"),
      ({ properties }) => (properties.ipConfiguration = { id: `${LB}/frontendIPConfigurations/old` }),
    );
    const readAt = (id, asOf) => (model.cloud.observed.get(id.toLowerCase()).asOf = asOf);
    readAt(`${NETWORK}/loadBalancers`, 2);
    readAt(IPS, 1);
    expect([due(model), standing(model, "a")]).toEqual([[], "waiting"]);
    readAt(IPS, 3);
    expect(due(model)).toEqual(["DELETE k8s-<a> for a"]);
  });

  test("is replaced alone if the other family's has the right IP tags", () => {
    const model = served({}, svc("a", ROUTED, DUAL));
    model.edit(`${ipOf("a")}-IPv6`, ({ properties }) => (properties.ipTags = []));
    expect(standing(after(model), "a")).toBe("ready 240.0.0.1 100::3");
  });
});

describe("with addresses retained", () => {
  function overdue() {
    const model = after(served(RETAINING, svc("a")), gone("a"));
    model.date = new Date("2031-01-01");
    return model;
  }

  test("a Failed IP is deleted, not kept", () => {
    const model = upToTheIp(served(RETAINING, svc("a")), gone("a"));
    model.setState(ipOf("a"), "Failed");
    expect(due(model)).toEqual(["DELETE k8s-<a> for a"]);
  });

  test("a release is the same change whenever it is planned", () => {
    const [write] = upToTheIp(served(RETAINING, svc("a")), gone("a")).plan().writes;
    expect(write.changes).toEqual(new Map([[uidOf("a"), "release"]]));
  });

  test("the older tag of a Service goes too", () => {
    const model = served(RETAINING, svc("a"));
    retag(model, { service: "default/a" });
    expect(after(model, gone("a")).find(ipOf("a")).tags).not.toHaveProperty("service");
  });

  test("the DNS label is given up if any of those who leave has a new address", () => {
    const model = served(RETAINING, svc("a", LABEL), svc("b", AT_A, ports(81)));
    upToTheIp(model, svc("a", { ...LABEL, ...on("x") }), gone("b", AT_A, ports(81)));
    expect(after(model).find(ipOf("a")).properties).not.toHaveProperty("dnsSettings");
  });

  test("one whose time is up stays for its Service, even before that can be served, and for no other", () => {
    const model = overdue();
    expect(due(model, svc("thief", AT_A))).toEqual(["DELETE k8s-<a> for @upkeep"]);
    expect(due(model, { ...svc("a", {}, { uid: "a2" }), hasFinalizer: false })).toEqual([]);
  });

  test("one whose time is up is not deleted while it is busy", () => {
    const model = overdue();
    model.setState(ipOf("a"), "Updating");
    expect(due(model)).toEqual([]);
  });

  test.each([
    [RETAINING, true],
    [{}, false],
  ])("only then are the subscription's IPs listed: %j", (options, listed) => {
    const scopes = served(options)
      .plan()
      .needs.map(({ scope }) => scope.id);
    expect(scopes.includes("/subscriptions/sub/providers/Microsoft.Network/publicIPAddresses")).toBe(listed);
  });
});

describe("a Failed IP that blocks the load balancer", () => {
  function blocking(change) {
    const model = served({}, svc("a"));
    change(model);
    model.setState(ipOf("a"), "Failed");
    model.history = refusing(LB, uidOf("new"));
    return due(model, svc("new", on("x"))).filter((line) => line.includes("<a>"));
  }

  test("is written once, for its Service", () => {
    expect(blocking(() => {})).toEqual(["PUT k8s-<a> for a"]);
  });

  test("is repaired if its Service cannot have it written", () => {
    const crowd = (model) => retag(model, { "k8s-azure-service": `default/${"n".repeat(240)}` });
    expect(blocking(crowd)).toEqual(["PUT k8s-<a> for @repair"]);
  });
});

test("a Failed IP with no address is written again, not watched", () => {
  const model = served({ resources: [ip("blank", undefined, {}, { provisioningState: "Failed" })] });
  expect(next(model, svc("a", on("blank")))).toMatchInlineSnapshot(`
    a is waiting: public IP blank, which is in the Failed state
      Warning CreateOrUpdatePublicIPAddress: Public IP blank is in the Failed state, so it is being written again.
    1. PUT public IP blank for a: ~ ipAddress unset -> 240.0.0.1
  `);
});

test("a sharer whose write was refused is left out of the next", () => {
  const model = served({}, svc("a"));
  model.history = refusing(ipOf("a"), uidOf("b"));
  expect(users(after(model, svc("b", AT_A, ports(81)), svc("c", AT_A, ports(82))))).toBe(
    "default/a,default/c",
  );
});

test("a new DNS label is set at once on a new address, and the user's reverse name stays", () => {
  const dnsSettings = { domainNameLabel: "old", fqdn: "old.example", reverseFqdn: "mail.example" };
  const model = served({ resources: [ip("z", "203.0.113.9", {}, { dnsSettings })] }, svc("a"));
  model.put(svc("a", { ...LABEL, ...on("z") }));
  expect(model.plan().writes[0].body.properties.dnsSettings).toEqual({
    domainNameLabel: "shop",
    reverseFqdn: "mail.example",
  });
});

test("the oldest sharer decides the IP tags", () => {
  const config = { enableIPTagMutationForExistingPublicIP: true };
  const model = served(
    { config },
    svc("a", ROUTED),
    svc("b", { ...AT_A, "azure-pip-ip-tags": "" }, ports(81)),
  );
  expect(model.find(ipOf("a")).properties.ipTags).toEqual([
    { ipTagType: "RoutingPreference", tag: "Internet" },
  ]);
});

describe("tags", () => {
  test("go along with a write that is due anyway", () => {
    expect(next(served({}, svc("a")), svc("a", { ...LABEL, ...tagged("team=a") }))).toMatchInlineSnapshot(`
      a is waiting: public IP k8s-<a>
      1. PUT public IP k8s-<a> for a
           ~ dnsSettings.domainNameLabel unset -> shop
           + tag k8s-azure-dns-label-service: default/a
           + tag team: a
    `);
  });

  test("wait until every sharer is served", () => {
    const model = served({}, svc("a"));
    model.history = refusing(LB, uidOf("b"));
    after(model, svc("b", AT_A, { ...DUAL, ...ports(81) }));
    expect(due(model, svc("a", tagged("team=a")))).toEqual([]);
  });

  test("that are new to sharers who disagree are the oldest one's", () => {
    const model = served({}, svc("a"), svc("b", AT_A, ports(81)));
    after(model, svc("a", tagged("team=a")), svc("b", { ...AT_A, ...tagged("team=b") }, ports(81)));
    expect(model.find(ipOf("a")).tags.team).toBe("a");
  });

  test("of the config replace none while a sharer's wishes are unknown", () => {
    const model = served({}, svc("a"));
    retag(model, { "k8s-azure-service": "default/a,default/unknown", env: "theirs", team: "old" });
    model.config = { ...model.config, tags: "env=test,site=here" };
    expect(next(model, svc("a", tagged("team=a,own=a")))).toMatchInlineSnapshot(`
      a is ready at 240.0.0.1
      1. PUT public IP k8s-<a> for @upkeep
           ~ tag team: value old -> a
           + tag site: here
           + tag own: a
      1. PUT security group nsg for @upkeep
           + tag env: test
           + tag site: here
      1. PUT load balancer k8s for @upkeep
           + tag env: test
           + tag site: here
    `);
  });

  test("that change at a takeover bring the newer names with them", () => {
    const model = served({}, svc("a"));
    model.edit(ipOf("a"), (item) => (item.tags = { service: "default/a" }));
    model.history = { removeOrphans: false };
    expect(users(after(model, svc("a", tagged("team=a"))))).toBe("default/a");
  });

  test("fit up to Azure's limit", () => {
    const many = Array.from({ length: 48 }, (_, at) => `t${at}=1`).join();
    expect(Object.keys(served({}, svc("a", tagged(many))).find(ipOf("a")).tags)).toHaveLength(50);
  });

  test("that Azure put on a user's IP hold nothing", () => {
    const resources = [ip("z", "203.0.113.9", { "hidden-link:/subscriptions/sub": "Resource" })];
    expect(standing(served({ resources }, svc("a", on("z"))), "a")).toBe("ready 203.0.113.9");
  });
});
