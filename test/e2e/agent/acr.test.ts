// acr-credential-provider, as the kubelet runs it.
import { describe, test } from "vitest";
import { makeCertificate } from "../../support/harness/index.ts";
import { acrRig, BINDING_NAME, POD_TOKEN, REGISTRY, requestFor } from "./acr-rig.ts";

const IMAGE = `${REGISTRY}/app:v1`;
const EXCHANGE = "/oauth2/exchange";
const ANONYMOUS = { "*.azurecr.*": { username: "", password: "" } };
const SECRET = { useManagedIdentityExtension: false, aadClientId: "app", aadClientSecret: "node-secret" };
const RESOURCE_ID =
  "/SUBSCRIPTIONS/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i";

const fromPod = (annotations = { "client-id": "pod", "tenant-id": "other" }, image = IMAGE) =>
  requestFor(image, {
    serviceAccountToken: POD_TOKEN,
    serviceAccountAnnotations: Object.fromEntries(
      Object.entries(annotations).map(([key, value]) => [`kubernetes.azure.com/acr-${key}`, value]),
    ),
  });

const scenario = (title: string, body) =>
  test(title, async (context) => body(await acrRig(context), context.expect));

function expectFailure(expect, { code, stdout, stderr }, cause) {
  expect([code, stdout, stderr.trimEnd().split("\n")]).toEqual([1, "", [expect.stringMatching(cause)]]);
  expect(stderr).not.toMatch(/pod-assertion|access\.\w+\.signature|node-secret|refresh-\d/);
}

describe.concurrent("the node's identity", () => {
  scenario("a managed identity gets a refresh token, whatever other keys hold", async (rig, expect) => {
    const { reply, holderFor, stderr } = await rig.ask(requestFor(IMAGE, { unknown: 1 }), {
      config: { vmType: 7, useFederatedWorkloadIdentityExtension: true },
    });
    expect([reply, stderr]).toEqual([
      {
        apiVersion: "credentialprovider.kubelet.k8s.io/v1",
        kind: "CredentialProviderResponse",
        cacheKeyType: "Registry",
        cacheDuration: "1h0m0s",
        auth: {
          [REGISTRY]: { username: "00000000-0000-0000-0000-000000000000", password: "refresh-0" },
          ...ANONYMOUS,
        },
      },
      "",
    ]);
    expect(holderFor(REGISTRY)).toEqual({ client: "system", tenant: "home", host: REGISTRY });
    expect(new Set(rig.tunnels)).toEqual(new Set([`${REGISTRY}:443`]));
    expect(rig.requests.at(-1).headers["user-agent"]).toBe("kubernetes-credentialprovider-acr");
  });

  for (const id of ["client", RESOURCE_ID]) {
    scenario(`the user-assigned identity ${id.slice(0, 16)} is asked for`, async (rig, expect) => {
      const host = "team-a1b2.eastus.geo.azurecr.test";
      const { holderFor } = await rig.ask(requestFor(`${host}/app`), {
        config: { userAssignedIdentityID: id },
      });
      expect(holderFor(host)).toMatchObject({ client: id, host });
      expect("client_id" in rig.requests[0].fields).toBe(id === "client");
    });
  }

  for (const [cloud, host] of [
    ["AzurePublicCloud", "team.azurecr.cn"],
    ["AzureChinaCloud", "team.azurecr.io"],
    ["azureusgovernmentcloud", "team.azurecr.de"],
  ]) {
    scenario(`in ${cloud}, ${host} gets no token, even as a mirror`, async (rig, expect) => {
      const options = { config: { cloud }, flags: ["-r", `mirror.test:${host}`] };
      for (const image of [`${host}/app`, "mirror.test/app"]) {
        const { code, reply, stderr } = await rig.ask(requestFor(image), options);
        expect([code, reply.auth, stderr]).toEqual([
          0,
          undefined,
          expect.stringContaining(`${host} gets no token`),
        ]);
      }
      expect(rig.requests).toEqual([]);
    });
  }

  for (const cloud of ["AzureChinaCloud", undefined]) {
    scenario(`with cloud ${cloud}, a token is sought for a registry in China`, async (rig, expect) => {
      rig.next["/metadata/identity/oauth2/token"] = [{ status: 400, body: { error: "heard" } }];
      const answer = await rig.ask(requestFor("team.azurecr.cn/app"), { config: { cloud } });
      expectFailure(expect, answer, /sign-in failed.*heard/);
    });
  }

  scenario("IDENTITY_ENDPOINT takes the place of IMDS", async (rig, expect) => {
    const env = {
      IDENTITY_ENDPOINT: `${rig.plainUrl}/metadata/identity/oauth2/token`,
      IDENTITY_HEADER: "proof",
    };
    rig.next["/metadata/identity/oauth2/token"] = [{ status: 400, body: { error: "heard" } }];
    expectFailure(expect, await rig.ask(requestFor(IMAGE), { env }), /sign-in failed.*heard/);
    expect(rig.requests[0].headers["x-identity-header"]).toBe("proof");
  });

  scenario("the file's client secret is handed over with no request", async (rig, expect) => {
    const env = { AZURE_CLIENT_ID: "other", AZURE_CLIENT_SECRET: "other" };
    const flags = ["-r", `mirror.test:${REGISTRY}`];
    const { reply } = await rig.ask(requestFor("mirror.test/app"), { config: SECRET, env, flags });
    const patterns = [
      ...["io", "cn", "de", "us", "test"].map((end) => `*.azurecr.${end}`),
      REGISTRY,
      "mirror.test",
    ];
    const login = { username: "app", password: "node-secret" };
    expect(reply.auth).toEqual({
      ...Object.fromEntries(patterns.map((pattern) => [pattern, login])),
      ...ANONYMOUS,
    });
    expect(rig.requests).toEqual([]);
  });

  scenario("with no usable credentials the pull is anonymous, and that is said", async (rig, expect) => {
    const { reply, stderr } = await rig.ask(requestFor(IMAGE), {
      config: { ...SECRET, aadClientSecret: "" },
    });
    expect([reply.auth, reply.cacheDuration]).toEqual([ANONYMOUS, "0s"]);
    expect(stderr).toContain("has no credentials that a registry takes");
  });

  scenario("a mirror's source gets the node's login for its target", async (rig, expect) => {
    const flags = [`--registry-mirror=a.test:5000:${REGISTRY}, mirror.test : ${REGISTRY}`];
    const { holderFor, stderr } = await rig.ask(fromPod(undefined, "mirror.test/app"), { flags });
    expect([holderFor("mirror.test"), holderFor(REGISTRY)]).toMatchObject(
      Array(2).fill({ client: "system", host: REGISTRY }),
    );
    expect(stderr).toMatch(/a.test:5000.* is skipped/);
  });
});

describe.concurrent("a pod's identity", () => {
  scenario("is federated in its own tenant, and comes before the node's secret", async (rig, expect) => {
    const { holderFor, stdout } = await rig.ask(fromPod(), { config: SECRET });
    expect(holderFor(REGISTRY)).toMatchObject({ client: "pod", tenant: "other" });
    expect(stdout).not.toContain("node-secret");
  });

  scenario("never gives way to the node's", async (rig, expect) => {
    expectFailure(
      expect,
      await rig.ask(fromPod({ "client-id": "pod" }), { config: SECRET }),
      /lacks.*acr-tenant-id/,
    );
    expectFailure(
      expect,
      await rig.ask(fromPod({ "client-id": "pod", "tenant-id": "a/../b" })),
      /must be a tenant's/,
    );
    expectFailure(
      expect,
      await rig.ask(requestFor(IMAGE), { flags: rig.bindingFlags }),
      /needs the pod's token/,
    );
    expect(rig.requests).toEqual([]);
    rig.next["/other/oauth2/v2.0/token"] = [{ status: 400, body: { error_description: `bad ${POD_TOKEN}` } }];
    expectFailure(
      expect,
      await rig.ask(fromPod()),
      /sign-in failed.*federated identity "pod".*400: bad \[secret]/,
    );
    expect(rig.requests).toHaveLength(1);
  });

  scenario("is bound through the API server, by name and past the proxy", async (rig, expect) => {
    const flags = [...rig.bindingFlags, "--ib-default-client-id=fallback", "--ib-default-tenant-id=unused"];
    const { holderFor } = await rig.ask(fromPod({}), { flags });
    expect(holderFor(REGISTRY)).toMatchObject({ client: "fallback", tenant: "bound" });
    expect(rig.requests[0]).toMatchObject({ serverName: BINDING_NAME, host: `${BINDING_NAME}:${rig.port}` });
    expect(new Set(rig.tunnels)).toEqual(new Set([`${REGISTRY}:443`]));
  });

  scenario(
    "is shown to no API server that the cluster's authority does not vouch for",
    async (rig, expect) => {
      const flags = [
        ...rig.bindingFlags,
        `--ib-ca-file=${makeCertificate({ subject: "/CN=other" }).certFile}`,
      ];
      expectFailure(expect, await rig.ask(fromPod(), { flags }), /sign-in failed.*certificate/);
      expect(rig.requests).toEqual([]);
    },
  );

  scenario("is not needed for an image that is not in ACR", async (rig, expect) => {
    const { reply } = await rig.ask(fromPod({}, `registry.test/${REGISTRY}/app`));
    expect([reply.cacheDuration, reply.auth, rig.requests]).toEqual(["0s", undefined, []]);
  });
});

describe.concurrent("a registry", () => {
  scenario("cannot have the token sent elsewhere", async (rig, expect) => {
    rig.challenge = (host) => `Bearer realm="https://127.0.0.1:${rig.port}/token",service="${host}"`;
    expectFailure(expect, await rig.ask(requestFor(IMAGE)), /challenge failed.*gets no token/);
    expect(rig.requests.map(({ path }) => path)).not.toContain(EXCHANGE);
  });

  scenario("is asked again after a lost connection, a 503 and its Retry-After", async (rig, expect) => {
    rig.next["/v2/"] = ["reset", { status: 503 }];
    rig.next[EXCHANGE] = [{ status: 429, headers: { "retry-after": "2" } }];
    expect((await rig.ask(requestFor(IMAGE))).holderFor(REGISTRY)).toBeDefined();
    const [refused, served] = rig.requests.slice(-2);
    expect(served.at - refused.at).toBeGreaterThan(1990);
  });

  const denial = ({ fields }) => ({
    status: 403,
    headers: { "x-ms-correlation-request-id": "c-1" },
    body: { errors: [{ code: "DENIED", message: `no role\nfor ${fields.access_token}` }] },
  });
  for (const [title, reply, cause] of [
    [
      "refuses",
      denial,
      /exchange failed for team.azurecr.test, with the managed identity "id".*403: DENIED: no role.*c-1/,
    ],
    ["gives no token", {}, /200 with no refresh_token/],
    ["redirects", { status: 307, headers: { location: "/elsewhere" } }, /answered 307/],
    [
      "asks for a longer wait than the kubelet's",
      { status: 429, headers: { "retry-after": "120" } },
      /answered 429/,
    ],
    ["sends too much", { body: "x".repeat(11 * 2 ** 20) }, /over the limit of 10 MiB/],
  ]) {
    scenario(`that ${title} is reported, and not asked again`, async (rig, expect) => {
      rig.next[EXCHANGE] = [reply];
      expectFailure(
        expect,
        await rig.ask(requestFor(IMAGE), { config: { userAssignedIdentityID: "id" } }),
        cause,
      );
      expect(rig.requests).toHaveLength(3);
    });
  }
});

describe.concurrent("bad input", () => {
  for (const [title, request, options, cause] of [
    ["a request that is cut off", JSON.stringify(fromPod()).slice(0, -9), {}, /not a JSON object/],
    ["an oversized request", requestFor("x".repeat(2 ** 21)), {}, /over the limit of 1 MiB/],
    ["an unknown flag", requestFor(IMAGE), { flags: ["--mirror=a", "b"] }, /unknown flag "--mirror"/],
    [
      "a stray binding flag",
      requestFor(IMAGE),
      { flags: ["--ib-apiserver-ip=127.0.0.1"] },
      /needs --ib-sni-name/,
    ],
    ["a binding with a scheme", requestFor(IMAGE), { flags: ["--ib-sni-name=https://a.test"] }, /no scheme/],
    [
      "a binding with no address",
      requestFor(IMAGE),
      { flags: ["--ib-sni-name=a.test"] },
      /needs --ib-apiserver-ip/,
    ],
    [
      "a bad setting",
      requestFor(IMAGE),
      { config: { useManagedIdentityExtension: [] } },
      /useManagedIdentityExtension must/,
    ],
  ]) {
    scenario(`${title} gets one line`, async (rig, expect) => {
      expectFailure(expect, await rig.ask(request, options), cause);
      expect(rig.requests).toEqual([]);
    });
  }
});
