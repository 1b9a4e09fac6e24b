// A Private Link service lasts as long as its frontend.
import { expect, test } from "vitest";
import { NETWORK } from "./model.ts";
import { BY_ADDRESS, cluster, DIRECT, gone, INTERNAL, play, ports, prefixOf, svc } from "./story.ts";

const LINKED = { ...INTERNAL, "azure-pls-create": "true" };
const SHARED = { ...LINKED, "azure-load-balancer-ipv4": "10.0.5.5" };
const linkOf = (name) => `${NETWORK}/privateLinkServices/pls-${prefixOf(name)}`;
const SUBNET = `${NETWORK}/virtualNetworks/vnet/subnets/nodes`;
const resident = (...services) => cluster({}, svc("resident", INTERNAL), ...services);

test("a link comes after its frontend, and goes before it, connections first", () => {
  const model = resident();
  expect(
    play(model, svc("web", LINKED)).story.match(/^\d\. \w+ [a-zA-Z ]+? (?=\S+ for)|web is \w+/gm),
  ).toEqual(["1. PUT load balancer ", "2. PUT subnet ", "3. PUT Private Link service ", "web is ready"]);
  expect(play(model, svc("web", INTERNAL))).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is ready at 240.0.0.2
`);
  model.edit(
    linkOf("web"),
    ({ properties }) =>
      (properties.privateEndpointConnections = ["one", "two"].map((name) => ({
        id: `${linkOf("web")}/privateEndpointConnections/${name}`,
      }))),
  );
  expect(play(model, gone("web", INTERNAL))).toMatchInlineSnapshot(`
  1. DELETE Private Link service one for web: ~ privateEndpointConnections -one
  2. DELETE Private Link service two for web: ~ privateEndpointConnections two -> unset
  3. DELETE Private Link service pls-<web> for web
  4. PUT load balancer k8s-internal for web
       - frontend <web>: 240.0.0.2 in subnet nodes
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
  resident is ready at 240.0.0.1
`);
});

test.each([
  [{ "azure-pls-proxy-protocol": "true" }, { enableProxyProtocol: true }],
  [{ "azure-pls-fqdns": "a.example" }, { fqdns: ["a.example"] }],
  [{ "azure-pls-visibility": "s1 *" }, { visibility: { subscriptions: ["*"] } }],
  [{ "azure-pls-auto-approval": "s1" }, { autoApproval: { subscriptions: ["s1"] } }],
  [{ "azure-pls-ip-configuration-ip-address-count": "2" }, { ipConfigurations: [{}, {}] }],
  [
    { "azure-pls-ip-configuration-ip-address": "10.0.7.1" },
    { ipConfigurations: [{ properties: { privateIPAddress: "10.0.7.1" } }] },
  ],
  [
    { "azure-pls-ip-configuration-subnet": "other" },
    { ipConfigurations: [{ properties: { subnet: { id: SUBNET.replace("nodes", "other") } } }] },
  ],
])("%j changes the link that exists", (annotations, properties) => {
  const model = resident(svc("web", LINKED));
  model.edit(linkOf("web"), (link) => (link.properties.novel = 1));
  model.put(svc("web", { ...LINKED, ...annotations }));
  model.settle();
  expect(model.find(linkOf("web"))).toMatchObject({ properties: { ...properties, novel: 1 } });
});

test("a link as Azure returns it needs no write, and keeps its addresses through one", () => {
  const two = { ...LINKED, "azure-pls-ip-configuration-ip-address-count": "2" };
  const model = resident(svc("web", two));
  model.edit(linkOf("web"), ({ properties }) => {
    for (const key of ["visibility", "autoApproval", "fqdns", "enableProxyProtocol"])
      properties[key] = undefined;
    Object.assign(properties.ipConfigurations.reverse()[0], { name: "renamed" }).properties.privateIPAddress =
      "10.0.7.7";
    delete properties.ipConfigurations[0].properties.primary;
  });
  expect(model.settle()).toEqual([]);
  model.config = { ...model.config, tags: "env=test" };
  model.settle();
  expect(model.find(linkOf("web"))).toMatchObject({
    tags: { env: "test" },
    properties: { ipConfigurations: [{ name: "renamed" }, {}] },
  });
});

test("sharers have one link, which only its owner may shape", () => {
  const model = resident();
  for (const item of [
    svc("a", SHARED),
    svc("b", SHARED, ports(81)),
    svc("c", { ...SHARED, "azure-pls-fqdns": "c.example" }, ports(82)),
  ])
    model.put(item);
  expect(model.settle().filter(({ kind }) => kind === "Private Link service")).toHaveLength(1);
  expect(play(model)).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  a is ready at 10.0.5.5
  b is ready at 10.0.5.5
  c is held at 10.0.5.5: Private Link service pls-<a> belongs to Service default/a. Remove the other azure-pls annotations here, or change its tag k8s-azure-owner-service.
  rechecks privateLinkServices
`);
  expect(play(model, gone("a", SHARED))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for a
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
  a is released
  resident is ready at 240.0.0.1
  b is ready at 10.0.5.5
  c is held at 10.0.5.5: Private Link service pls-<a> belongs to Service default/a. Remove the other azure-pls annotations here, or change its tag k8s-azure-owner-service.
  rechecks privateLinkServices
`);
});

test("a link's problem holds the link, and the Service has its address", () => {
  const named = (name) => ({ ...LINKED, "azure-pls-name": name });
  const model = resident(svc("a", named("door")), svc("theirs", LINKED), svc("bad", LINKED));
  model.edit(linkOf("theirs"), (link) => (link.tags = {}));
  for (const item of [
    svc("a", named("gate")),
    svc("b", named("door")),
    svc("c", named("new")),
    svc("d", named("new")),
    svc("bad", { ...LINKED, "azure-pls-visibility": "a,b" }),
  ])
    model.put(item);
  model.settle();
  expect(play(model)).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  a is held at 240.0.0.2: This frontend's Private Link service is named door and cannot be renamed. Put that in annotation azure-pls-name.
  theirs is held at 240.0.0.3: Private Link service pls-<theirs> is on this Service's frontend and is not this cluster's. Delete it, or tag it k8s-azure-cluster-name=k8s.
  bad is held at 240.0.0.4: Annotation azure-pls-visibility has the bad value "a,b". Allowed: a name or ID; several are separated by spaces. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  b is held at 240.0.0.5: The name door is taken by another Private Link service. Choose another in annotation azure-pls-name.
  c is ready at 240.0.0.6
  d is held at 240.0.0.7: The name new is taken by another Private Link service. Choose another in annotation azure-pls-name.
  rechecks privateLinkServices
`);
});

test("someone else's link keeps the frontend", () => {
  const model = resident(svc("web", SHARED));
  model.edit(linkOf("web"), (link) => (link.tags = {}));
  expect(play(model, svc("web", { ...INTERNAL, "azure-load-balancer-ipv4": "10.0.5.6" })))
    .toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is held at 10.0.5.5: Frontend <web> of load balancer k8s-internal would have to go, but pls-<web> uses it. Undo the change, or move the other user off it first.
  rechecks loadBalancers
`);
  expect(play(model, gone("web", SHARED))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
    Warning DeletingFrontendIPConfiguration: Frontend <web> is kept, because pls-<web> still uses it.
  resident is ready at 240.0.0.1
`);
});

test("a link goes before its frontend is replaced, and comes again", () => {
  const model = resident(svc("web", SHARED));
  model.put(svc("web", { ...SHARED, "azure-load-balancer-ipv4": "10.0.5.6" }));
  expect(model.settle().map(({ method, kind }) => `${method} ${kind}`)).toEqual([
    "DELETE Private Link service",
    "PUT load balancer",
    "PUT Private Link service",
  ]);
});

test("a load balancer has eight links at most", () => {
  const model = cluster(
    { config: BY_ADDRESS },
    ...Array.from({ length: 7 }, (_, at) => svc(`s${at}`, LINKED)),
    svc("public", { ...DIRECT, "azure-pls-create": "true" }),
  );
  for (const name of ["eighth", "ninth"]) model.put(svc(name, INTERNAL));
  model.settle();
  for (const name of ["eighth", "ninth"]) model.put(svc(name, LINKED));
  expect(model.plan().writes.map(({ id }) => id)).toEqual([linkOf("eighth")]);
  expect(model.verdict("ninth").message).toEqual(
    "Load balancer k8s-internal has no room: Azure's limit is 8 Private Link services. Share one, or use another load balancer.",
  );
});

test("a busy link or subnet is waited for, and a Failed one is written again", () => {
  const model = resident(svc("web", LINKED));
  model.setState(linkOf("web"), "Failed");
  model.setState(SUBNET, "Updating");
  expect(play(model)).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is waiting: subnet nodes, which is in the Updating state
  rechecks virtualNetworks/vnet/subnets/nodes
`);
  model.setState(SUBNET, "Failed");
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT subnet nodes for web: as it is
  2. PUT Private Link service pls-<web> for web: as it is
  resident is ready at 240.0.0.1
  web is ready at 240.0.0.2
`);
  model.setState(linkOf("web"), "Updating");
  expect(play(model)).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is waiting: Private Link service pls-<web>, which is in the Updating state
  rechecks privateLinkServices
`);
  expect(play(model, gone("web", LINKED))).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is waiting: Private Link service pls-<web>, which is in the Updating state
  rechecks privateLinkServices
`);
});

test("a frontend goes only once the links have been looked at, but not being allowed to look blocks nothing", () => {
  const model = resident(svc("web", INTERNAL));
  model.reads = { privateLinkServices: "slow" };
  expect(play(model, gone("web", INTERNAL))).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is waiting: Azure to answer a read of privateLinkServices
`);
  model.reads = { privateLinkServices: 403 };
  expect(play(model, svc("new", LINKED))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web new
       - frontend <web>: 240.0.0.2 in subnet nodes
       + frontend <new>: 240.0.0.3 in subnet nodes
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <new>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       + probe <new>-TCP-80: Tcp 30080 every 5 s
  web is released
  resident is ready at 240.0.0.1
  new is failed: Cannot read privateLinkServices: HTTP 403
`);
});
