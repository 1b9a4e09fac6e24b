import { expect, test } from "vitest";
import { trace } from "../../../controller/azure/paths/security-trace.ts";

const rule = (name, priority, access, fields = {}) => ({
  name,
  properties: {
    ...{ priority, access, direction: "Inbound", protocol: "*", sourcePortRange: "*" },
    ...{ sourceAddressPrefix: "*", destinationAddressPrefix: "*", destinationPortRange: "*", ...fields },
  },
});
const ours = rule("ours", 500, "Allow");

test.each([
  ["Internet", {}, "all"],
  ["Internet", { priority: 501 }, "none"],
  ["Internet", { direction: "Outbound" }, "none"],
  ["Internet", { protocol: "Udp" }, "none"],
  ["Internet", { destinationPortRange: "81-90" }, "none"],
  ["Internet", { destinationPortRange: undefined, destinationPortRanges: ["22", "70-80"] }, "all"],
  ["Internet", { destinationAddressPrefix: "20.0.0.0/8" }, "all"],
  ["Internet", { destinationAddressPrefix: "VirtualNetwork" }, "none"],
  ["Internet", { sourceAddressPrefix: "0.0.0.0/0" }, "all"],
  ["Internet", { sourceAddressPrefix: "::/0" }, "none"],
  ["Internet", { sourceAddressPrefix: "198.51.100.7" }, "some"],
  ["Internet", { sourceAddressPrefix: "10.0.0.0/8" }, "none"],
  ["Internet", { sourcePortRange: "1-1024" }, "some"],
  ["198.51.100.0/24", { sourceAddressPrefix: "Internet" }, "all"],
  ["198.51.100.0/24", { sourceAddressPrefix: "198.51.100.128/25" }, "some"],
  ["10.1.0.0/16", { sourceAddressPrefix: "Internet" }, "none"],
  ["AzureLoadBalancer", { sourceAddressPrefix: "168.63.0.0/16" }, "all"],
  ["AzureLoadBalancer", { sourceAddressPrefix: "Internet" }, "none"],
])("of the traffic from %s, a deny rule with %j stops %s", (source, fields, share) => {
  const flow = { source, destination: "20.0.0.4", protocol: "Tcp", port: 80 };
  const { allowed, partial } = trace([ours, rule("theirs", 100, "Deny", fields)], flow);
  expect(!allowed ? "all" : partial.length > 0 ? "some" : "none").toBe(share);
});

test("with no rule, Azure admits only the virtual network and its probes", () => {
  const allowed = (source) =>
    trace([], { source, destination: "10.0.0.4", protocol: "Tcp", port: 80 }).allowed;
  expect(["10.1.0.0/16", "AzureLoadBalancer", "Internet", "8.8.8.0/24"].map(allowed)).toEqual([
    true,
    true,
    false,
    false,
  ]);
});
