// A bad value keeps its last good state, or the default if there is none, and the other settings go on.
import { expect, test } from "vitest";
import {
  BY_ADDRESS,
  cluster,
  DENY,
  DIRECT,
  DUAL,
  FRIENDS,
  gone,
  INTERNAL,
  LB,
  next,
  on,
  play,
  ports,
  svc,
} from "./story.ts";

const IDLE = "azure-load-balancer-tcp-idle-timeout";
const PROBE = "azure-load-balancer-health-probe";
const BAD_RANGES = { "azure-allowed-ip-ranges": "192.0.2.0/33" };
const MISSPELT = { "azure-load-balancer-interal": "true" };
const resident = () => cluster({}, svc("resident"), svc("inner", INTERNAL));
const served = (...services) => {
  const model = resident();
  for (const item of services) model.put(item);
  model.settle();
  model.restart();
  return model;
};

test("a bad idle timeout keeps the last one, while sources and ports change", () => {
  const model = served(svc("web", { [IDLE]: "9" }));
  expect(
    play(
      model,
      svc("web", { [IDLE]: "300" }, { ...FRIENDS, ...ports(80, 81) }),
      svc("new", { [IDLE]: "300", ...on("x") }),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for web new
       ~ rule destinationAddressPrefix -240.0.0.3, +203.0.113.1
       + rule Allow Tcp 80, 81 from 192.0.2.0/24 to 240.0.0.3
  1. PUT load balancer k8s for new
       + frontend <new>: public IP x
       + rule <new>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <new>-TCP-80: Tcp 30080 every 5 s
  2. PUT load balancer k8s for web
       + rule <web>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       + probe <web>-TCP-81: Tcp 30081 every 5 s
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  web is held at 240.0.0.3: Annotation azure-load-balancer-tcp-idle-timeout has the bad value "300". Allowed: a whole number from 4 to 100. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  new is held at 203.0.113.1: Annotation azure-load-balancer-tcp-idle-timeout has the bad value "300". Allowed: a whole number from 4 to 100. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
`);
  expect(
    model
      .flows()
      .map(({ idleTimeoutInMinutes }) => idleTimeoutInMinutes)
      .toSorted(),
  ).toEqual([4, 4, 4, 9, 9]);
});

test("a bad probe setting keeps what the probe has", () => {
  const good = {
    [`${PROBE}-protocol`]: "http",
    [`${PROBE}-request-path`]: "/up",
    [`${PROBE}-interval`]: "50",
    "port_80_health-probe_port": "9000",
  };
  const probeAfter = (annotations, spec) => {
    const model = cluster({ config: BY_ADDRESS }, svc("web", good));
    model.put(svc("web", { ...good, ...annotations }, spec));
    model.settle();
    const { port, requestPath, intervalInSeconds, probeThreshold } =
      model.find(LB).properties.probes[0].properties;
    return [model.verdict("web").state, port, requestPath, intervalInSeconds, probeThreshold].join(" ");
  };
  expect(probeAfter({ [`${PROBE}-request-path`]: "/a b", [`${PROBE}-interval`]: "20" })).toBe(
    "held 9000 /up 20 2",
  );
  expect(probeAfter({ "port_80_health-probe_interval": "1", [`${PROBE}-interval`]: "20" })).toBe(
    "held 9000 /up 50 2",
  );
  expect(probeAfter({ [`${PROBE}-num-of-probe`]: "3" })).toBe("held 9000 /up 50 2");
  expect(probeAfter({ [`${PROBE}-interval`]: "1", [`${PROBE}-num-of-probe`]: "3" })).toBe(
    "held 9000 /up 5 3",
  );
  expect(probeAfter({ "port_80_health-probe_port": "none", [`${PROBE}-request-path`]: "/new" })).toBe(
    "held 9000 /new 50 2",
  );
});

test("a held probe never stays on a node port that was given up", () => {
  const model = served(svc("web", {}, ports(80, 81)));
  const bad = { "port_80_health-probe_port": "none", "port_81_health-probe_port": "none" };
  expect(play(model, svc("web", bad, { ports: [{ port: 80, nodePort: 31000 }, { port: 81 }] })))
    .toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web
       ~ rule <web>-TCP-81: probe <web>-TCP-81 -> unset
       - probe <web>-TCP-81: Tcp 30081 every 5 s
       ~ probe <web>-TCP-80: port 30080 -> 31000
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  web is held at 240.0.0.3: Annotation port_80_health-probe_port has the bad value "none". Allowed: a number from 1 to 65535. That setting stays as it was until this is fixed. Annotation port_81_health-probe_port has the bad value "none". Allowed: a number from 1 to 65535. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
    Warning InvalidAnnotation
`);
});

test("while it is unclear who may reach a new Service, it gets no public address, and no private one that it would shut", () => {
  expect(
    play(
      resident(),
      svc("a", MISSPELT),
      svc("b", BAD_RANGES),
      svc("c", { "azure-load-balancer-ipv4": "10.0.0.9" }),
      svc("d", { port_80_no_lb_rule: "yes", ...INTERNAL }),
      svc("e", { ...INTERNAL, ...DENY, ...BAD_RANGES }),
      svc("f", { ...INTERNAL, "azure-deny-all": "true" }, FRIENDS),
      svc("g", { ...INTERNAL, ...BAD_RANGES }),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for g
       + frontend <g>: 240.0.0.3 in subnet nodes
       + rule <g>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <g>-TCP-80: Tcp 30080 every 5 s
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  a is held: Annotation azure-load-balancer-interal (value "true") is not known. Did you mean azure-load-balancer-internal? Allowed there: "true" or "false". Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning UnknownAnnotation
  b is held: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAllowedIPRanges
  c is held: Annotation azure-load-balancer-ipv4 is "10.0.0.9", which is not a public address. For a private one, set azure-load-balancer-internal: "true". Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAnnotation
  d is held: Annotation port_80_no_lb_rule has the bad value "yes". Allowed: "true" or "false". Did you mean "true"? Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAnnotation
  e is held: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAllowedIPRanges
  f is held: Annotation azure-deny-all (value "true") is not known. Did you mean azure-deny-all-except-load-balancer-source-ranges? Allowed there: "true" or "false". Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning UnknownAnnotation
  g is held at 240.0.0.3: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAllowedIPRanges
`);
});

test("bad sources keep the last good ones, and a port that was given up closes, but no new port or address opens", () => {
  const model = served(
    svc(
      "web",
      { ...DENY, "azure-allowed-service-tags": "AzureCloud" },
      { ...FRIENDS, ...DUAL, ...ports(80, 81) },
    ),
    svc("open"),
  );
  expect(
    play(
      model,
      svc("web", { ...BAD_RANGES, ...on("x") }, { ...ports(81, 82), ...DUAL }),
      svc("open", BAD_RANGES),
    ),
  ).toMatchInlineSnapshot(`
    1. PUT security group nsg for web
         - rule Allow Tcp 80, 81 from AzureCloud to 240.0.0.3
         - rule Allow Tcp 80, 81 from 192.0.2.0/24 to 240.0.0.3
         - rule Allow Tcp 80, 81 from AzureCloud to 100::4
         + rule Allow Tcp 81 from AzureCloud to 240.0.0.3
         + rule Allow Tcp 81 from 192.0.2.0/24 to 240.0.0.3
         + rule Allow Tcp 81 from AzureCloud to 100::4
    1. PUT load balancer k8s for web
         - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         - rule <web>-TCP-80-IPv6: Tcp 80 to port 80 of pool k8s-IPv6, floating IP
         - probe <web>-TCP-80: Tcp 30080 every 5 s
         - probe <web>-TCP-80-IPv6: Tcp 30080 every 5 s
    resident is ready at 240.0.0.1
    inner is ready at 240.0.0.2
    web is held at 240.0.0.3 100::4: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
      Warning InvalidAllowedIPRanges
    open is held at 240.0.0.5: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
      Warning InvalidAllowedIPRanges
  `);
});

test("the last good sources are never a sharer's, or those of a node port's next owner", () => {
  const model = served(
    svc("a", on("x")),
    svc("b", on("x"), { ...FRIENDS, ...ports(81) }),
    svc("c", DIRECT, { ...FRIENDS, ...ports(82) }),
  );
  expect(
    play(
      model,
      svc("b", { ...on("x"), ...BAD_RANGES }, ports(80, 81)),
      svc("c", { ...DIRECT, ...BAD_RANGES }, { ports: [{ port: 82, nodePort: 31000 }] }),
      svc("d", { ...DIRECT, ...on("y") }, ports(82)),
    ),
  ).toMatchInlineSnapshot(`
    1. PUT security group nsg for c d: - rule Allow Tcp 30082 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
    2. PUT load balancer k8s for c d
         + frontend <d>: public IP y
         ~ rule <c>-TCP-82: backendPort 30082 -> 31000
         + rule <d>-TCP-82: Tcp 82 to port 30082 of pool k8s
         ~ probe <c>-TCP-82: port 30082 -> 31000
         + probe <d>-TCP-82: Tcp 30082 every 5 s
    3. PUT security group nsg for d: + rule Allow Tcp 30082 from Internet to 10.0.0.4, 10.0.0.5
    resident is ready at 240.0.0.1
    inner is ready at 240.0.0.2
    a is ready at 203.0.113.1
    b is held at 203.0.113.1: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
      Warning InvalidAllowedIPRanges
    c is held at 240.0.0.3: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
      Warning InvalidAllowedIPRanges
    d is ready at 203.0.113.2
  `);
});

test("the last good sources follow a change of node port", () => {
  const model = served(svc("web", DIRECT, { ...FRIENDS, ports: [{ port: 80, nodePort: 30999 }] }));
  expect(play(model, svc("web", { ...DIRECT, ...BAD_RANGES }, { ports: [{ port: 80, nodePort: 31000 }] })))
    .toMatchInlineSnapshot(`
      1. PUT security group nsg for web: - rule Allow Tcp 30999 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
      2. PUT load balancer k8s for web
           ~ rule <web>-TCP-80: backendPort 30999 -> 31000
           ~ probe <web>-TCP-80: port 30999 -> 31000
      3. PUT security group nsg for web: + rule Allow Tcp 31000 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
      resident is ready at 240.0.0.1
      inner is ready at 240.0.0.2
      web is held at 240.0.0.3: Annotation azure-allowed-ip-ranges has the bad value "192.0.2.0/33". Allowed: a range such as 192.0.2.0/24; several are separated by commas. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
        Warning InvalidAllowedIPRanges
    `);
});

test("a bad deny flag keeps the deny rule, while the ranges narrow", () => {
  const flag = { "azure-deny-all-except-load-balancer-source-ranges": "yes" };
  const model = served(svc("with", DENY, FRIENDS), svc("without"));
  const narrower = { loadBalancerSourceRanges: ["192.0.2.0/25"] };
  expect(play(model, svc("with", flag, narrower), svc("without", flag, narrower))).toMatchInlineSnapshot(`
  1. PUT security group nsg for with without
       - rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.3
       ~ rule destinationAddressPrefix -240.0.0.4
       + rule Allow Tcp 80 from 192.0.2.0/25 to 240.0.0.3, 240.0.0.4
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  with is held at 240.0.0.3: Annotation azure-deny-all-except-load-balancer-source-ranges has the bad value "yes". Allowed: "true" or "false". Did you mean "true"? Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAnnotation
  without is held at 240.0.0.4: Annotation azure-deny-all-except-load-balancer-source-ranges has the bad value "yes". Allowed: "true" or "false". Did you mean "true"? Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAnnotation
`);
});

test("a misspelt internal keeps the Service on its side, and opens nothing", () => {
  const model = served(svc("private", INTERNAL), svc("public", {}, FRIENDS));
  expect(play(model, svc("private", MISSPELT, ports(80, 81)), svc("public", MISSPELT)))
    .toMatchInlineSnapshot(`
      resident is ready at 240.0.0.1
      inner is ready at 240.0.0.2
      private is held at 240.0.0.4: Annotation azure-load-balancer-interal (value "true") is not known. Did you mean azure-load-balancer-internal? Allowed there: "true" or "false". Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
        Warning UnknownAnnotation
      public is held at 240.0.0.3: Annotation azure-load-balancer-interal (value "true") is not known. Did you mean azure-load-balancer-internal? Allowed there: "true" or "false". Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
        Warning UnknownAnnotation
    `);
});

test("an unclear no_lb_rule keeps the port as it is", () => {
  const model = served(svc("web", { port_81_no_lb_rule: "true" }, ports(80, 81)));
  expect(play(model, svc("web", { port_80_no_lb_rule: "yes", port_81_no_lb_rule: "yes" }, ports(80, 81, 82))))
    .toMatchInlineSnapshot(`
      1. PUT security group nsg for web
           - rule Allow Tcp 80, 81 from Internet to 240.0.0.3
           ~ rule destinationAddressPrefix +240.0.0.3
      resident is ready at 240.0.0.1
      inner is ready at 240.0.0.2
      web is held at 240.0.0.3: Annotation port_80_no_lb_rule has the bad value "yes". Allowed: "true" or "false". Did you mean "true"? Until this is fixed, who may reach the Service stays as it was, and it gets no new public address. Annotation port_81_no_lb_rule has the bad value "yes". Allowed: "true" or "false". Did you mean "true"? Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
        Warning InvalidAnnotation
        Warning InvalidAnnotation
    `);
});

test("a bad or missing address keeps the one that the Service has, and a new Service gets the default or none", () => {
  const model = served(
    svc("a", on("x")),
    svc("b"),
    svc("c", { ...INTERNAL, "azure-load-balancer-internal-subnet": "other" }),
    svc("d", { ...INTERNAL, "azure-load-balancer-ipv4": "10.0.5.5" }),
  );
  const badSubnet = { ...INTERNAL, "azure-load-balancer-internal-subnet": "a/b" };
  expect(
    play(
      model,
      svc("a", on("../x")),
      svc("b", on("none"), ports(81)),
      svc("c", badSubnet),
      svc("d", badSubnet),
      svc("new", on("../x")),
      svc("missing", on("none")),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<new> for new: + 240.0.0.5, for default/new
  1. PUT security group nsg for b
       ~ rule destinationAddressPrefix -240.0.0.3
       + rule Allow Tcp 81 from Internet to 240.0.0.3
  1. PUT load balancer k8s for b
       - rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - probe <b>-TCP-80: Tcp 30080 every 5 s
       + probe <b>-TCP-81: Tcp 30081 every 5 s
  2. PUT security group nsg for new: ~ rule destinationAddressPrefix +240.0.0.5
  2. PUT load balancer k8s for new
       + frontend <new>: public IP k8s-<new>
       + rule <new>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <new>-TCP-80: Tcp 30080 every 5 s
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  a is held at 203.0.113.1: Annotation azure-pip-name has the bad value "../x". Allowed: an Azure name: 1 to 80 letters, digits, _, . or -. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  b is held at 240.0.0.3: No public IP in resource group rg is named none. Create it, or name its group in annotation azure-load-balancer-resource-group.
  c is held at 240.0.0.4: Annotation azure-load-balancer-internal-subnet has the bad value "a/b". Allowed: an Azure name: 1 to 80 letters, digits, _, . or -. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  d is held at 10.0.5.5: Annotation azure-load-balancer-internal-subnet has the bad value "a/b". Allowed: an Azure name: 1 to 80 letters, digits, _, . or -. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  new is held at 240.0.0.5: Annotation azure-pip-name has the bad value "../x". Allowed: an Azure name: 1 to 80 letters, digits, _, . or -. That setting stays as it was until this is fixed.
    Warning InvalidAnnotation
  missing is held: No public IP in resource group rg is named none. Create it, or name its group in annotation azure-load-balancer-resource-group.
  rechecks publicIPAddresses
`);
});

test("bad additional addresses stay in the status and the rules, and an old address does not join them", () => {
  const model = served(svc("web", { "azure-additional-public-ips": "198.51.100.7" }));
  expect(play(model, svc("web", { "azure-additional-public-ips": "198.51.100", ...on("x") })))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT load balancer k8s for web: ~ frontend <web>: publicIPAddress k8s-<web> -> x
  2. PUT security group nsg for web: ~ rule destinationAddressPrefix -240.0.0.3
  3. DELETE public IP k8s-<web> for web: - 240.0.0.3, for default/web
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  web is held at 203.0.113.1 198.51.100.7: Annotation azure-additional-public-ips has the bad value "198.51.100". Allowed: an IP address; several are separated by commas. That setting stays as it was until this is fixed.
    its address changes because its settings now choose another address, subnet, prefix or resource group
    Warning InvalidAnnotation
`);
});

test("a served Service goes on without a port or a DNS label that a sharer has", () => {
  const model = served(svc("a", { "azure-dns-label-name": "shop" }));
  const shared = { "azure-load-balancer-ipv4": model.verdict("a").ingress[0].ip };
  model.put(svc("b", shared, ports(81)));
  model.settle();
  expect(play(model, svc("b", { ...shared, "azure-dns-label-name": "mine" }, ports(80, 82))))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for b
       - rule Allow Tcp 81 from Internet to 240.0.0.3
       + rule Allow Tcp 82 from Internet to 240.0.0.3
  1. PUT load balancer k8s for b
       - rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       + rule <b>-TCP-82: Tcp 82 to port 82 of pool k8s, floating IP
       - probe <b>-TCP-81: Tcp 30081 every 5 s
       + probe <b>-TCP-82: Tcp 30082 every 5 s
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  a is ready at 240.0.0.3
  b is held at 240.0.0.3: Port 80/TCP of this address is in use by Service default/a. Use another port or address.
`);
});

test("a port that Azure cannot carry is left out, and the others are served", () => {
  const sctp = { port: 9, nodePort: 30009, protocol: "SCTP" };
  const model = served(svc("gone", DIRECT));
  expect(
    play(
      model,
      svc("a", on("x"), { ports: [sctp, { port: 65535, nodePort: 30010 }, ...ports(81).ports] }),
      svc("b", {}, { ports: [sctp] }),
      svc("gone", DIRECT, { ports: [{ port: 80 }] }),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for gone a
       - rule Allow Tcp 30080 from Internet to 10.0.0.4, 10.0.0.5
       + rule Allow Tcp 81 from Internet to 203.0.113.1
  1. PUT load balancer k8s for a
       + frontend <a>: public IP x
       + rule <a>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       + probe <a>-TCP-81: Tcp 30081 every 5 s
  2. PUT load balancer k8s for gone
       - rule <gone>-TCP-80: Tcp 80 to port 30080 of pool k8s
       - probe <gone>-TCP-80: Tcp 30080 every 5 s
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  gone is held at 240.0.0.3: Port 80 has no node port, which it needs without floating IP. Set allocateLoadBalancerNodePorts: true. That setting stays as it was until this is fixed.
    Warning InvalidService
  a is held at 203.0.113.1: Port 9 is SCTP, which Azure carries only on an internal load balancer. Set azure-load-balancer-internal: "true". That setting stays as it was until this is fixed. Port 65535 is above 65534, the highest that Azure forwards. Use another port. That setting stays as it was until this is fixed.
    Warning InvalidService
    Warning InvalidService
  b is held: Port 9 is SCTP, which Azure carries only on an internal load balancer. Set azure-load-balancer-internal: "true". That setting stays as it was until this is fixed.
    Warning InvalidService
`);
});

test("a deny rule that could not cover the traffic is refused by name", () => {
  const ha = { "azure-load-balancer-enable-high-availability-ports": "true" };
  expect(
    play(
      resident(),
      svc("six", { ...INTERNAL, ...DENY }, { ...FRIENDS, ...DUAL }),
      svc("ha", { ...INTERNAL, ...DENY, ...DIRECT, ...ha }, FRIENDS),
    ),
  ).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  six is held: Annotation azure-deny-all-except-load-balancer-source-ranges cannot cover an internal IPv6 address, for which Azure has no floating IP. Remove IPv6 from ipFamilies, or set azure-disable-load-balancer-floating-ip: "true" and use no HA ports. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAnnotation
  ha is held: Annotation azure-deny-all-except-load-balancer-source-ranges cannot cover HA ports, which always use floating IP. Remove azure-disable-load-balancer-floating-ip. Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.
    Warning InvalidAnnotation
`);
});

test("a blank list of sources is unset, and the Service is told what that means", () => {
  expect(next(served(svc("web")), svc("web", { "azure-allowed-ip-ranges": " " }))).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  web is ready at 240.0.0.3
    Warning InvalidAllowedIPRanges: Annotation azure-allowed-ip-ranges is blank, so the Service is open to the internet. List the sources, or remove it.
`);
});

test("a misspelt list of sources beside a good one holds nothing, as it could only admit more", () => {
  expect(play(served(svc("web")), svc("web", { "azure-allowed-ip-range": "198.51.100.0/24" }, FRIENDS)))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       ~ rule destinationAddressPrefix -240.0.0.3
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.3
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
  web is ready at 240.0.0.3
    Warning UnknownAnnotation: Annotation azure-allowed-ip-range (value "198.51.100.0/24") is not known. Did you mean azure-allowed-ip-ranges? Allowed there: a range such as 192.0.2.0/24; several are separated by commas.
`);
});

test("no bad value blocks a deletion", () => {
  const model = served(svc("web", on("x")));
  expect(play(model, gone("web", { ...MISSPELT, ...BAD_RANGES, ...on("../x") }))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix -203.0.113.1
  2. PUT load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
  resident is ready at 240.0.0.1
  inner is ready at 240.0.0.2
`);
});
