// The credential provider's parsers.
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseChallenge } from "../../../agent/azure/acr/exchange.ts";
import { parseRequest } from "../../../agent/azure/acr/protocol.ts";
import { parseMirrors, registryDomains, registryOf } from "../../../agent/azure/acr/registries.ts";

const DOMAINS = registryDomains(".registry.hub.test");
const { mirrors } = parseMirrors(["mcr.test:cache.azurecr.io", "other.test:elsewhere.test"]);

test.each([
  ["team.azurecr.io/app:v1", "team.azurecr.io"],
  ["Team.AzureCR.cn/a/b@sha256:0", "team.azurecr.cn"],
  ["team-a1b2.azurecr.us:443/app", "team-a1b2.azurecr.us:443"],
  ["team.eastus2.geo.azurecr.io/app", "team.eastus2.geo.azurecr.io"],
  ["team.registry.hub.test/app", "team.registry.hub.test"],
  ["mcr.test/app", "cache.azurecr.io"],
  ["mcr.test.example/app", undefined],
  ["other.test/app", undefined],
  ["registry.test/azurecr.io/app", undefined],
  ["team.azurecr.io.example/app", undefined],
  ["teamazurecr.io/app", undefined],
  ["azurecr.io/app", undefined],
  ["nginx:team.azurecr.io", undefined],
])("the registry of %s is %s", (image, host) => {
  expect(registryOf(image, mirrors, DOMAINS)?.host).toBe(host);
});

test("whatever the image, a URL made of its registry leads to one", () => {
  const piece = fc.constantFrom(
    "a",
    ".azurecr.io",
    ".test",
    "/",
    "@",
    "#",
    "?",
    "\\",
    ":",
    "443",
    ".",
    "\n",
    "%2f",
  );
  const images = fc.array(piece, { maxLength: 6 }).map((pieces) => `a${pieces.join("")}`);
  let accepted = 0;
  fc.assert(
    fc.property(images, (image) => {
      const registry = registryOf(image, mirrors, DOMAINS);
      if (registry && ++accepted)
        expect(new URL(`https://${registry.host}/v2/`).hostname).toMatch(/\.azurecr\.io$/);
    }),
    { seed: 6, numRuns: 1000 },
  );
  expect(accepted).toBeGreaterThan(10);
});

test.each([
  'Bearer realm="https://a.azurecr.io/oauth2/token",service="a.azurecr.io"',
  'bearer Service=a.azurecr.io, scope="a,realm=b", Realm=https://a.azurecr.io/oauth2/token',
  'Bearer realm="https://a.azurecr.io/oauth2/token",service=a.azurecr.io',
])("reads the challenge %s", (header) => {
  const { service, exchange } = parseChallenge(header, DOMAINS);
  expect([service, exchange.href]).toEqual(["a.azurecr.io", "https://a.azurecr.io/oauth2/exchange"]);
});

test.each([
  ["", "no WWW-Authenticate"],
  ['Basic realm="a"', "no WWW-Authenticate"],
  ["Bearer", "no realm and no service"],
  ['Bearer realm="https://a.azurecr.io"', "has no service"],
  ['Bearer realm="http://a.azurecr.io",service=a', "gets no token"],
  ['Bearer realm="https://a.azurecr.io@b.test",service=a', "gets no token"],
])("refuses the challenge %j", (header, cause) => {
  expect(() => parseChallenge(header, DOMAINS)).toThrow(cause);
});

const REQUEST = {
  apiVersion: "credentialprovider.kubelet.k8s.io/v1",
  kind: "CredentialProviderRequest",
  image: "a",
};

test.each([
  ["", "is empty"],
  ["[]", "not a JSON object"],
  ["[".repeat(99), "nested over the limit"],
  [{ apiVersion: "credentialprovider.kubelet.k8s.io/v1beta1" }, 'v1beta1". Set'],
  [{ kind: "Pod" }, "must have the kind"],
  [{ image: " " }, "names no image"],
  [{ serviceAccountToken: 7 }, "must have text"],
  [{ serviceAccountAnnotations: [] }, "must have an object"],
])("refuses the request %j", (request, cause) => {
  const text = typeof request === "string" ? request : JSON.stringify({ ...REQUEST, ...request });
  expect(() => parseRequest(text)).toThrow(cause);
});
