// Expected values are those of the Go controller.
import { expect, test } from "vitest";
import {
  allowRuleName,
  namePrefixFor,
  frontendStem,
  privateLinkAddressName,
  publicIpStem,
  ruleStem,
} from "../../../controller/azure/model/names.ts";
import { parseTagList, taggedServices, withClusterTags } from "../../../controller/azure/model/tags.ts";

const BASE = namePrefixFor("3f2b8c1e-7d4a-4e59-9b60-12ab34cd56ef");
const LONG = "snet-production-westeurope-kubernetes-01234567";

test.each([
  [BASE, "a3f2b8c1e7d4a4e599b6012ab34cd56e"],
  [frontendStem(BASE, "ilb"), `${BASE}-ilb`],
  [frontendStem(BASE, LONG), `${BASE}-snet-production-westeurope-kubernetes-012_`],
  [ruleStem(BASE, "", "TCP", 80), `${BASE}-TCP-80`],
  [ruleStem(BASE, LONG, "TCP", 80), `${BASE}-snet-production-westeurope-kubernet-TCP-80`],
  [ruleStem(BASE, LONG, "TCP", 8443), `${BASE}-snet-production-westeurope-kubern-TCP-8443`],
  [publicIpStem("k8s", BASE, "myprefix"), `k8s-${BASE}-myprefix`],
  [
    allowRuleName("IPv4", "Tcp", ["Internet"], ["80", "443"]),
    "k8s-azure-lb_allow_IPv4_556f7044ec033071ec0dfcf7cd85bc93",
  ],
  [
    allowRuleName("IPv4", "Tcp", ["192.168.1.0/24", "10.0.0.0/23"], ["80"]),
    "k8s-azure-lb_allow_IPv4_cace9ec807d5db17094ed272ddf1b08d",
  ],
  [privateLinkAddressName("snet", "mypls", "static-10.0.0.7"), "snet-mypls-static-10.0.0.7"],
  [privateLinkAddressName("s".repeat(80), "mypls", "dynamic-0"), `${"s".repeat(70)}-dynamic-0`],
])("name %#", (actual, expected) => expect(actual).toBe(expected));

test("a tag list is trimmed, and keeps the padding of null", () => {
  expect(parseTagList(" a = b ,c= null ,d,e=f=g,=h,")).toEqual({
    tags: { a: "b", c: " null " },
    dropped: ["d", "e=f=g", "=h"],
  });
});

test("tags ignore case, and go only when systemTags is set", () => {
  const tags = { ENV: "Test", owner: "x", old: "y" };
  expect(withClusterTags({ tags: "env=test", tagsMap: {}, systemTags: "" }, tags)).toBe(tags);
  expect(withClusterTags({ tags: "env=test", tagsMap: {}, systemTags: "OWN" }, tags)).toEqual({
    ENV: "Test",
    owner: "x",
  });
  expect(withClusterTags({ tags: "", tagsMap: {}, systemTags: "OWN" }, tags)).toBe(tags);
});

test("a user's own tag named service does not make an IP ours", () => {
  expect(taggedServices({ service: "payments" })).toEqual([]);
  expect(taggedServices({ service: "default/web" })).toEqual(["default/web"]);
  expect(taggedServices({ service: "default/web", "k8s-azure-service": "" })).toEqual([]);
});
