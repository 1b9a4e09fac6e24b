// A public IP's life: made, shared, tagged, replaced, retained and released.
import { expect, test } from "vitest";
import { Model, NETWORK } from "./model.ts";
import {
  cluster,
  DUAL,
  gone,
  INTERNAL,
  ip,
  ipOf,
  LB,
  next,
  on,
  pinned,
  play,
  ports,
  prefixOf,
  refusing,
  svc,
  uidOf,
} from "./story.ts";

const ours = (services) => ({ "k8s-azure-service": services, "k8s-azure-cluster-name": "k8s" });
const RETAINING = { flags: { retainAddressesMs: 3_600_000 } };
const ROUTED = { "azure-pip-ip-tags": "RoutingPreference=Internet" };
const again = (name, annotations = {}) => svc(name, annotations, { uid: `${name}2` });

test("a Service is made from its address outwards, and removed from its rules inwards", () => {
  const model = cluster();
  expect(play(model, svc("web"))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web: + 240.0.0.1, for default/web
  2. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 240.0.0.1
  2. PUT load balancer k8s for web
       + frontend <web>: public IP k8s-<web>
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  3. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  3. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is ready at 240.0.0.1
`);
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 240.0.0.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  4. DELETE load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  5. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  web is released
`);
});

test("nothing is made before the finalizer is on", () => {
  expect(play(cluster(), { ...svc("web"), hasFinalizer: false })).toMatchInlineSnapshot(
    `web is waiting: the finalizer to be added`,
  );
});

test("nothing is made or deleted after a failed read", () => {
  const model = cluster({}, svc("old"));
  model.reads = { publicIPAddresses: 500 };
  expect(play(model, svc("new"))).toMatchInlineSnapshot(`
  old is failed: Cannot read publicIPAddresses: HTTP 500
  new is failed: Cannot read publicIPAddresses: HTTP 500
`);
  model.reads = { loadBalancers: "slow", nsg: 403 };
  expect(play(model, gone("old"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for old: - rule Allow Tcp 80 from Internet to 240.0.0.1
  old is failed: Cannot read networkSecurityGroups/nsg: HTTP 403
  new is failed: Cannot read networkSecurityGroups/nsg: HTTP 403
`);
});

test("no IP is made without knowing the region's zones", () => {
  const model = cluster();
  model.reads = { "Microsoft.Compute": 500 };
  expect(play(model, svc("web"))).toMatchInlineSnapshot(
    `web is failed: Cannot read /subscriptions/sub/providers/Microsoft.Compute: HTTP 500`,
  );
});

test("a group that may not be read does not block a deletion, unless a frontend uses it", () => {
  const elsewhere = { "azure-load-balancer-resource-group": "typo" };
  const model = cluster({}, svc("there", elsewhere));
  model.reads = { "typo/providers/Microsoft.Network/publicIPAddresses": 403 };
  expect(
    play(
      model,
      gone("there", elsewhere),
      svc("public", elsewhere),
      svc("private", { ...INTERNAL, ...elsewhere }),
      gone("never", elsewhere),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for there: - rule Allow Tcp 80 from Internet to 240.0.0.1
  1. PUT load balancer k8s-internal for private
       + frontend <private>: 240.0.0.2 in subnet nodes
       + rule <private>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <private>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set set0 for @nodes: + backend pool k8s-internal/k8s
  2. PUT scale set set1 for @nodes: + backend pool k8s-internal/k8s
  3. PUT scale set instance 0 for @nodes: + backend pool k8s-internal/k8s
  3. PUT scale set instance 1 for @nodes: + backend pool k8s-internal/k8s
  never is released
    Warning ResourceGroupNotChecked: No permission to look for a public IP of this Service in resource group typo. No frontend uses one there.
  there is failed: Cannot read /subscriptions/sub/resourceGroups/typo/providers/Microsoft.Network/publicIPAddresses: HTTP 403
  public is failed: Cannot read /subscriptions/sub/resourceGroups/typo/providers/Microsoft.Network/publicIPAddresses: HTTP 403
  private is ready at 240.0.0.2
`);
});

test("a shared IP is tagged before it is used, and goes with its last Service", () => {
  const model = cluster({}, svc("a", { "azure-dns-label-name": "shop" }));
  expect(play(model, svc("b", pinned("240.0.0.1"), ports(81)))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<a> for b: ~ tag k8s-azure-service: value default/a -> default/a,default/b
  1. PUT security group nsg for b: + rule Allow Tcp 81 from Internet to 240.0.0.1
  2. PUT load balancer k8s for b
       + rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       + probe <b>-TCP-81: Tcp 30081 every 5 s
  a is ready at 240.0.0.1
  b is ready at 240.0.0.1
`);
  expect(play(model, gone("a"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for a: - rule Allow Tcp 80 from Internet to 240.0.0.1
  2. PUT load balancer k8s for a
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
  3. PUT public IP k8s-<a> for a
       - tag k8s-azure-dns-label-service: default/a
       ~ tag k8s-azure-service: value default/a,default/b -> default/b
  a is released
  b is ready at 240.0.0.1
`);
  expect(play(model, gone("b"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for b: - rule Allow Tcp 81 from Internet to 240.0.0.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  4. DELETE load balancer k8s for b
       - frontend <a>: public IP k8s-<a>
       - rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - probe <b>-TCP-81: Tcp 30081 every 5 s
       - backend pool k8s
  5. DELETE public IP k8s-<a> for b: - 240.0.0.1, for default/b
  b is released
`);
});

test("an IP passes to a Service that has chosen it, once that has its finalizer", () => {
  const model = cluster({}, svc("a"));
  const heir = svc("b", pinned("240.0.0.1"));
  expect(play(model, gone("a"), { ...heir, hasFinalizer: false })).toMatchInlineSnapshot(`
  1. PUT security group nsg for a: - rule Allow Tcp 80 from Internet to 240.0.0.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  4. DELETE load balancer k8s for a
       - frontend <a>: public IP k8s-<a>
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  a is waiting: public IP k8s-<a>
  b is waiting: the finalizer to be added
`);
  expect(play(model, heir)).toMatchInlineSnapshot(`
  1. PUT security group nsg for b: + rule Allow Tcp 80 from Internet to 240.0.0.1
  1. PUT public IP k8s-<a> for b: ~ tag k8s-azure-service: value default/a -> default/a,default/b
  2. PUT load balancer k8s for b
       + frontend <b>: public IP k8s-<a>
       + rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <b>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT public IP k8s-<a> for a: ~ tag k8s-azure-service: value default/a,default/b -> default/b
  3. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  3. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  a is released
  b is ready at 240.0.0.1
`);
});

test("a Service that is made again inherits the IP that it pins", () => {
  const model = cluster({}, svc("web"));
  expect(play(model, gone("web"), again("web", pinned("240.0.0.1")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 240.0.0.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  4. DELETE load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  5. PUT security group nsg for web2: + rule Allow Tcp 80 from Internet to 240.0.0.1
  5. PUT load balancer k8s for web2
       + frontend <web2>: public IP k8s-<web>
       + rule <web2>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web2>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  6. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  6. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  7. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  7. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is released
  web is ready at 240.0.0.1
`);
});

test("an IP that something else uses is kept", () => {
  const model = cluster({}, svc("a"), svc("b"));
  model.edit(
    LB,
    ({ properties }) =>
      (properties.outboundRules = [
        {
          name: "egress",
          properties: {
            frontendIPConfigurations: [{ id: `${LB}/frontendIPConfigurations/${prefixOf("a")}` }],
          },
        },
      ]),
  );
  model.edit(ipOf("b"), ({ properties }) => (properties.natGateway = { id: `${NETWORK}/natGateways/nat` }));
  expect(play(model, gone("a"), gone("b"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for a b: - rule Allow Tcp 80 from Internet to 240.0.0.1, 240.0.0.2
  2. PUT load balancer k8s for a b
       - frontend <b>: public IP k8s-<b>
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
       - probe <b>-TCP-80: Tcp 30080 every 5 s
  a is released
    Warning DeletingFrontendIPConfiguration: Frontend <a> is kept, because egress still uses it.
    Warning DeletePublicIPAddress: Public IP k8s-<a> is kept, because frontend <a> of load balancer k8s still uses it.
  b is released
    Warning DeletePublicIPAddress: Public IP k8s-<b> is kept, because natGateways/nat still uses it.
`);
});

test("an IP that cannot be used is refused with the reason", () => {
  const resources = [
    ip("six", "2001:db8::6", {}, { publicIPAddressVersion: "IPv6" }),
    { ...ip("basic", "203.0.113.7"), sku: { name: "Basic" } },
    ip(
      "taken",
      "203.0.113.8",
      {},
      { ipConfiguration: { id: `${NETWORK}/networkInterfaces/vm/ipConfigurations/main` } },
    ),
  ];
  const long = { "azure-pip-prefix-id": `${NETWORK}/publicIPPrefixes/block-` };
  expect(
    play(
      cluster({ resources }),
      svc("a", on("six")),
      svc("b", on("basic")),
      svc("c", on("taken")),
      svc("d", on("none")),
      svc("e", pinned("203.0.113.99")),
      svc("f", long),
    ),
  ).toMatchInlineSnapshot(`
  a is held: Public IP six is IPv6, and the Service needs IPv4 from it.
  b is held: Public IP basic has the Basic SKU, which Azure has retired. Upgrade it to Standard.
  c is held: Public IP taken is in use by networkInterfaces/vm/ipConfigurations/main. Detach it, or choose another.
  d is held: No public IP in resource group rg is named none. Create it, or name its group in annotation azure-load-balancer-resource-group.
  e is held: No public IP in resource group rg has the address 203.0.113.99. Create it, or name its group in annotation azure-load-balancer-resource-group.
  f is held: Azure does not allow the public IP name k8s-<f>-block-. Use a shorter --cluster-name or prefix name.
  rechecks publicIPAddresses
`);
});

test("a Service that changes its address is told why, and the old one serves until the new one does", () => {
  const model = cluster({}, svc("web"));
  expect(play(model, svc("web", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT load balancer k8s for web: ~ frontend <web>: publicIPAddress k8s-<web> -> x
  2. PUT security group nsg for web: ~ rule destinationAddressPrefix -240.0.0.1
  3. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  web is ready at 203.0.113.1
    its address changes because its settings now choose another address, subnet, prefix or resource group
`);
  expect(next(model, svc("web", { ...on("x"), "azure-additional-public-ips": "198.51.100.7" })))
    .toMatchInlineSnapshot(`
  web is waiting: security group nsg
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix +198.51.100.7
`);
  model.settle();
  expect(next(model, svc("web", on("x")))).toMatchInlineSnapshot(`
  web is waiting, overexposed: security group nsg
    its address changes because annotation azure-additional-public-ips no longer lists it
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix -198.51.100.7
`);
});

test("new IP tags replace the address, and the Service is told", () => {
  const model = cluster({}, svc("web"));
  expect(next(model, svc("web", ROUTED))).toMatchInlineSnapshot(`
  web is waiting, overexposed: security group nsg
    its address changes because annotation azure-pip-ip-tags changed, and Azure cannot change the IP tags of an address
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 240.0.0.1
`);
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  1. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  3. DELETE load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  4. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  5. PUT public IP k8s-<web> for web: + 240.0.0.2, for default/web
  6. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 240.0.0.2
  6. PUT load balancer k8s for web
       + frontend <web>: public IP k8s-<web>
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  7. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  7. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  8. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  8. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is ready at 240.0.0.2
    its address changes because annotation azure-pip-ip-tags changed, and Azure cannot change the IP tags of an address
`);
});

test("IP tags change in place if the config allows it, and never on a shared or a user's IP", () => {
  expect(
    play(
      cluster({ config: { enableIPTagMutationForExistingPublicIP: true } }, svc("web")),
      svc("web", ROUTED),
      svc("own", { ...ROUTED, ...on("x") }),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web
       ~ ipTags.ipTagType unset -> RoutingPreference
       ~ ipTags.tag unset -> Internet
  1. PUT security group nsg for own: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT load balancer k8s for own
       + frontend <own>: public IP x
       + rule <own>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <own>-TCP-80: Tcp 30080 every 5 s
  web is ready at 240.0.0.1
  own is ready at 203.0.113.1
`);
  const shared = cluster({}, svc("a"), svc("b", pinned("240.0.0.1"), ports(81)), svc("own", on("x")));
  expect(play(shared, svc("a", ROUTED), svc("own", { ...ROUTED, ...on("x") }))).toMatchInlineSnapshot(`
  a is ready at 240.0.0.1
  b is ready at 240.0.0.1
  own is ready at 203.0.113.1
`);
});

test("an address keeps its name when the Service gains or loses its other family", () => {
  const model = cluster({}, svc("web", {}, { ipFamilies: ["IPv6"] }));
  expect(play(model, svc("web", {}, DUAL))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web>-IPv4 for web: + 240.0.0.2, for default/web
  2. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 240.0.0.2
  2. PUT load balancer k8s for web
       + frontend <web>-IPv4: public IP k8s-<web>-IPv4
       ~ rule <web>-TCP-80: frontendIPConfiguration <web> -> <web>-IPv4; backendAddressPool k8s-IPv6 -> k8s
       + rule <web>-TCP-80-IPv6: Tcp 80 to port 80 of pool k8s-IPv6, floating IP
       + probe <web>-TCP-80-IPv6: Tcp 30080 every 5 s
       + backend pool k8s
  3. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  3. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is ready at 240.0.0.2 100::1
`);
  expect(next(model, svc("web"))).toMatchInlineSnapshot(`
  web is waiting, overexposed: security group nsg
    its address changes because it no longer has IPv6 among its ipFamilies
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 100::1
`);
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80-IPv6: Tcp 80 to port 80 of pool k8s-IPv6, floating IP
       - probe <web>-TCP-80-IPv6: Tcp 30080 every 5 s
  2. DELETE public IP k8s-<web> for web: - 100::1, for default/web
  web is ready at 240.0.0.2
    its address changes because it no longer has IPv6 among its ipFamilies
`);
});

test("a DNS label belongs to one Service, and leaves an old address before it is set on the new", () => {
  const label = (name) => ({ "azure-dns-label-name": name });
  const model = cluster({}, svc("a", label("shop")));
  expect(
    play(
      model,
      svc("b", { ...pinned("240.0.0.1"), ...label("other") }, ports(81)),
      svc("c", { ...on("x"), ...label("one") }),
      svc("d", { ...on("x"), ...label("two") }, ports(81)),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT public IP x for c: ~ dnsSettings.domainNameLabel unset -> one
  1. PUT security group nsg for c: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT load balancer k8s for c
       + frontend <c>: public IP x
       + rule <c>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <c>-TCP-80: Tcp 30080 every 5 s
  a is ready at 240.0.0.1
  b is held: The DNS label of this address belongs to Service default/a. Remove annotation azure-dns-label-name from this one.
  c is ready at 203.0.113.1
  d is held: The DNS label of this address belongs to Service default/c. Remove annotation azure-dns-label-name from this one.
`);
  const moving = cluster({}, svc("a", label("shop")));
  expect(play(moving, svc("a", { ...on("x"), ...label("shop") }))).toMatchInlineSnapshot(`
  1. PUT security group nsg for a: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT load balancer k8s for a: ~ frontend <a>: publicIPAddress k8s-<a> -> x
  2. PUT security group nsg for a: ~ rule destinationAddressPrefix -240.0.0.1
  3. DELETE public IP k8s-<a> for a: - 240.0.0.1, for default/a
  4. PUT public IP x for a: ~ dnsSettings.domainNameLabel unset -> shop
  a is ready at 203.0.113.1
    its address changes because its settings now choose another address, subnet, prefix or resource group
`);
  expect(play(moving, svc("a", { ...on("x"), ...label("") }))).toMatchInlineSnapshot(`
  1. PUT public IP x for a: ~ dnsSettings.domainNameLabel shop -> unset
  a is ready at 203.0.113.1
`);
});

test("no Service waits for a tag, and one is told when Azure refuses it", () => {
  const model = cluster({}, svc("web"));
  expect(next(model, svc("web", { "azure-pip-tags": "team=a" }))).toMatchInlineSnapshot(`
  web is ready at 240.0.0.1
  1. PUT public IP k8s-<web> for @upkeep: + tag team: a
`);
  model.history = refusing(ipOf("web"), "@upkeep");
  expect(play(model, svc("web", { "azure-pip-tags": "team=b", "azure-dns-label-name": "shop" })))
    .toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web
       ~ dnsSettings.domainNameLabel unset -> shop
       + tag k8s-azure-dns-label-service: default/web
  web is ready at 240.0.0.1
    Warning UpdateLoadBalancerFailed: Azure refused.
`);
});

test("where sharers disagree on a tag, the value that is there stays", () => {
  const model = cluster(
    { config: { systemTags: "keep" } },
    svc("a"),
    svc("b", { ...pinned("240.0.0.1"), "azure-pip-tags": "team=b" }, ports(81)),
  );
  model.edit(ipOf("a"), ({ tags }) => Object.assign(tags, { keeper: "1", stray: "1" }));
  expect(play(model, svc("a", { "azure-pip-tags": "team=a,own=a" }))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<a> for @upkeep
       - tag stray: 1
       + tag own: a
  a is ready at 240.0.0.1
  b is ready at 240.0.0.1
`);
  expect(
    play(
      model,
      svc("a", { "azure-pip-tags": "a/b=c" }),
      svc("b", { ...pinned("240.0.0.1"), "azure-pip-tags": "team=c" }, ports(81)),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<a> for @upkeep: ~ tag team: value b -> c
  a is held at 240.0.0.1: Annotation azure-pip-tags has the bad value "a/b=c", at "a/b". Allowed: name=value pairs separated by commas; a name has at most 512 characters and none of <>%&\\?/, a value at most 256. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  b is ready at 240.0.0.1
`);
});

test("too many tags hold the tags, and too many sharers hold the last", () => {
  const many = Array.from({ length: 49 }, (_, at) => `t${at}=1`).join();
  expect(play(cluster({}, svc("other")), svc("web", { "azure-pip-tags": many }))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web: + 240.0.0.2, for default/web
  2. PUT security group nsg for web: ~ rule destinationAddressPrefix +240.0.0.2
  2. PUT load balancer k8s for web
       + frontend <web>: public IP k8s-<web>
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
  other is ready at 240.0.0.1
  web is held at 240.0.0.2: Public IP k8s-<web> cannot be tagged: it would have over 50 tags. Use fewer tags.
`);
  const full = ip("full", "203.0.113.9", ours(`default/${"n".repeat(240)}`));
  expect(play(cluster({ resources: [full] }), svc("web", on("full")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.9
  web is held: Public IP full cannot be tagged: tag k8s-azure-service would be over 256 characters. Share the address among fewer Services.
`);
});

test("older tag names are copied, but not at a takeover", () => {
  const old = ip(`k8s-${prefixOf("web")}`, "203.0.113.9", {
    service: "default/web",
    "kubernetes-cluster-name": "k8s",
  });
  const model = new Model({ resources: [old] });
  model.put(svc("web"));
  expect(model.settle({ history: { removeOrphans: false } }).map(({ kind }) => kind)).not.toContain(
    "public IP",
  );
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for @upkeep
       + tag k8s-azure-service: default/web
       + tag k8s-azure-cluster-name: k8s
  web is ready at 203.0.113.9
`);
});

test("a Failed IP is written again, and a busy one is waited for", () => {
  const model = cluster({}, svc("web"), svc("other"));
  model.setState(ipOf("web"), "Failed");
  expect(next(model)).toMatchInlineSnapshot(`
  web is waiting: public IP k8s-<web>, which is in the Failed state
    Warning CreateOrUpdatePublicIPAddress: Public IP k8s-<web> is in the Failed state, so it is being written again.
  other is ready at 240.0.0.2
  1. PUT public IP k8s-<web> for web: as it is
`);
  model.setState(ipOf("web"), "Updating");
  expect(play(model, svc("web", { "azure-dns-label-name": "shop" }))).toMatchInlineSnapshot(`
  web is waiting: public IP k8s-<web>, which is in the Updating state
  other is ready at 240.0.0.2
  rechecks publicIPAddresses
`);
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix -240.0.0.1
  2. PUT load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is waiting: public IP k8s-<web>, which is in the Updating state
  other is ready at 240.0.0.2
  rechecks publicIPAddresses
`);
});

test("a Failed IP of a held Service is written again once it blocks the load balancer", () => {
  const model = cluster({}, svc("web"), svc("fine"));
  model.put({ ...svc("web"), hasFinalizer: false });
  model.setState(ipOf("web"), "Failed");
  expect(model.plan().writes).toEqual([]);
  model.history = refusing(LB, uidOf("new"));
  expect(next(model, svc("new", on("x")))).toMatchInlineSnapshot(`
  web is waiting: the finalizer to be added
  fine is ready at 240.0.0.2
  new is failed: Azure refused.
  1. PUT security group nsg for new: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT public IP k8s-<web> for @repair: as it is
`);
});

test("an IP is not used while it has no address, or is being written", () => {
  const model = cluster({ resources: [ip("blank", undefined)] });
  model.history = { writing: (id) => id.endsWith("/x") };
  expect(play(model, svc("a", on("blank")), svc("b", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for b: + rule Allow Tcp 80 from Internet to 203.0.113.1
  a is waiting: public IP blank
  b is waiting: public IP x
  rechecks publicIPAddresses
`);
});

test("a predecessor's IP that no list shows yet keeps the finalizer on", () => {
  const model = cluster();
  model.seeded.push([
    ipOf("web").toLowerCase(),
    ip(`k8s-${prefixOf("web")}`, "203.0.113.9", ours("default/web")),
  ]);
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  web is waiting: Azure to list a new public IP
  rechecks publicIPAddresses, publicIPAddresses/k8s-<web>
`);
});

test("a retained address comes back to the same name, also after a restart, and to no other", () => {
  const model = cluster(RETAINING, svc("web", { "azure-dns-label-name": "shop" }), svc("resident"));
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix -240.0.0.1
  2. PUT load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  3. PUT public IP k8s-<web> for web
       - tag k8s-azure-service: default/web
       - tag k8s-azure-dns-label-service: default/web
       + tag k8s-azure-retained-for: default/web
       + tag k8s-azure-retained-by: rg/k8s
       + tag k8s-azure-retained-until: 2030-01-01T01:00:00.000Z
  web is released
  resident is ready at 240.0.0.2
`);
  model.restart();
  expect(play(model, svc("thief", pinned("240.0.0.1")))).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.2
  thief is held: Public IP k8s-<web> is retained for Service default/web. Choose another, or remove its tag k8s-azure-retained-for to make it your own.
  rechecks publicIPAddresses
`);
  expect(play(model, gone("thief", pinned("240.0.0.1")), again("web"))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web2
       - tag k8s-azure-retained-for: default/web
       - tag k8s-azure-retained-by: rg/k8s
       - tag k8s-azure-retained-until: 2030-01-01T01:00:00.000Z
       + tag k8s-azure-service: default/web
       + tag k8s-azure-claimed-by: <web2>
  1. PUT security group nsg for web2: ~ rule destinationAddressPrefix +240.0.0.1
  2. PUT load balancer k8s for web2
       + frontend <web2>: public IP k8s-<web>
       + rule <web2>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web2>-TCP-80: Tcp 30080 every 5 s
  thief is released
  resident is ready at 240.0.0.2
  web is ready at 240.0.0.1
`);
  model.restart();
  expect(model.settle()).toEqual([]);
});

test("a retained address is released when its time is up, also from another group", () => {
  const model = cluster(RETAINING, svc("web", { "azure-load-balancer-resource-group": "ips" }));
  model.put(gone("web"));
  model.settle();
  expect(model.plan()).toMatchObject({ dueAt: new Date("2030-01-01T01:00:00Z"), writes: [] });
  model.date = new Date("2030-01-01T01:00:00Z");
  expect(play(model)).toMatchInlineSnapshot(`1. DELETE public IP k8s-<web> for @upkeep: - 240.0.0.1, for`);
  expect(model.plan().dueAt).toBeUndefined();
});

test("a retained address is left to a twin cluster, to whoever attached it, and when its date is spoilt", () => {
  const retained = (name, tags, more) =>
    ip(
      name,
      `203.0.113.${name.length}0`,
      {
        "k8s-azure-cluster-name": "k8s",
        "k8s-azure-retained-for": "default/web",
        "k8s-azure-retained-by": "rg/k8s",
        "k8s-azure-retained-until": "2020-01-01T00:00:00Z",
        ...tags,
      },
      more,
    );
  const resources = [
    retained("twin", { "k8s-azure-retained-by": "rg/green" }),
    retained("named", { "k8s-azure-cluster-name": "other" }),
    retained("spoilt", { "k8s-azure-retained-until": "soon" }),
    retained("at-a-nat", {}, { natGateway: { id: "nat" } }),
  ];
  const model = new Model({ ...RETAINING, resources });
  expect(model.settle()).toEqual([]);
  expect(play(model, svc("web", on("twin")))).toMatchInlineSnapshot(`
  web is held: Public IP twin is retained for Service default/web of another cluster. Choose another, or remove its tag k8s-azure-retained-for to make it your own.
  rechecks publicIPAddresses
`);
});

test("with retention, new IP tags get an IP under a new name, and the old tags get the old one back", () => {
  const model = cluster(
    RETAINING,
    svc("web", { "azure-pip-ip-tags": "", "azure-dns-label-name": "shop" }),
    svc("resident"),
  );
  const addresses = ["A=1", "B=1", ""].map((tags) => {
    model.put(svc("web", { "azure-pip-ip-tags": tags, "azure-dns-label-name": "shop" }));
    model.settle();
    return model.verdict("web").ingress[0].ip;
  });
  expect(addresses).toEqual(["240.0.0.3", "240.0.0.4", "240.0.0.1"]);
  const labelled = model.list("publicIPAddresses").filter(({ properties }) => properties.dnsSettings);
  expect(labelled.map(({ id }) => id)).toEqual([ipOf("web")]);
});
