// When a Private Link service is not made, or not yet.
import { expect, test } from "vitest";
import { NETWORK } from "./model.ts";
import {
  after,
  cluster,
  DIRECT,
  DUAL,
  due,
  ILB,
  INTERNAL,
  next,
  pinned,
  ports,
  prefixOf,
  standing,
  svc,
} from "./story.ts";

const LINK = { "azure-pls-create": "true" };
const LINKED = { ...INTERNAL, ...LINK };
const LINKS = `${NETWORK}/privateLinkServices`;
const linkOf = (name) => `${LINKS}/pls-${prefixOf(name)}`;
const served = (...services) => cluster({}, svc("first", LINKED), ...services);

test("no link is put on an IPv6 frontend, even if that is all that a Service has", () => {
  const model = served(svc("web", INTERNAL, { ipFamilies: ["IPv6"] }));
  after(model, svc("web", { ...LINKED, "azure-load-balancer-internal-subnet": "a/b" }, DUAL));
  expect([standing(model, "web"), model.find(linkOf("web"))]).toEqual(["held 100::2", undefined]);
});

test("the links are read while the frontend is still being made", () => {
  const model = cluster();
  model.put(svc("web", LINKED));
  expect(model.plan().needs.map(({ scope }) => scope.id)).toContain(LINKS);
});

test("no link is put on a frontend that Azure has not confirmed", () => {
  const model = served(svc("web", INTERNAL));
  model.setState(ILB, "Updating");
  expect(due(model, svc("web", LINKED))).toEqual([]);
});

test("of two Services that ask at once, the younger waits for a shared link, and is refused a shared name", () => {
  const AT = { ...INTERNAL, ...pinned("10.0.5.5") };
  const NAMED = { ...LINKED, "azure-pls-name": "door" };
  const model = served(svc("a", AT), svc("b", AT, ports(81)), svc("c", INTERNAL), svc("d", INTERNAL));
  expect(
    next(
      model,
      svc("a", { ...AT, ...LINK }),
      svc("b", { ...AT, ...LINK }, ports(81)),
      svc("c", NAMED),
      svc("d", NAMED),
    ),
  ).toMatchInlineSnapshot(`
    first is ready at 240.0.0.1
    a is waiting: Private Link service pls-<a>
    b is waiting: Private Link service pls-<a>
    c is waiting: Private Link service door
    d is held at 240.0.0.3: The name door is taken by another Private Link service. Choose another in annotation azure-pls-name.
    1. PUT Private Link service pls-<a> for a
         + location eastus
         + loadBalancerFrontendIpConfigurations <a>
         + ipConfigurations.name nodes-pls-<a>-dynamic-0
         + ipConfigurations.subnet nodes
         + ipConfigurations.primary true
         + ipConfigurations.privateIPAddressVersion IPv4
         + ipConfigurations.privateIPAllocationMethod Dynamic
         + enableProxyProtocol false
         + name pls-<a>
    1. PUT Private Link service door for c
         + location eastus
         + loadBalancerFrontendIpConfigurations <c>
         + ipConfigurations.name nodes-door-dynamic-0
         + ipConfigurations.subnet nodes
         + ipConfigurations.primary true
         + ipConfigurations.privateIPAddressVersion IPv4
         + ipConfigurations.privateIPAllocationMethod Dynamic
         + enableProxyProtocol false
         + name door
    rechecks privateLinkServices
  `);
});

test("a link counts against each load balancer that it has a frontend on, and against no other", () => {
  const link = (name, ...loadBalancers) => ({
    id: `${LINKS}/${name}`,
    name,
    properties: {
      loadBalancerFrontendIpConfigurations: loadBalancers.map((id) => ({
        id: `${id}/frontendIPConfigurations/${name}`,
      })),
    },
  });
  const resources = Array.from({ length: 7 }, (_, at) => link(`theirs${at}`, ILB, `${ILB}2`));
  const model = cluster({ resources }, svc("public", DIRECT), svc("a", INTERNAL), svc("b", INTERNAL));
  for (const item of [svc("public", { ...DIRECT, ...LINK }), svc("a", LINKED), svc("b", LINKED)])
    model.put(item);
  expect(["a", "b"].map((name) => standing(model, name))).toEqual(["waiting", "held 240.0.0.3"]);
});

test("an address that has lost its subnet is written again", () => {
  const model = served();
  model.edit(linkOf("first"), ({ properties }) => delete properties.ipConfigurations[0].properties.subnet);
  expect(due(model)).toEqual(["PUT pls-<first> for first"]);
});
