import { execFileSync } from "node:child_process";
import { verify, X509Certificate } from "node:crypto";
import { writeFileSync } from "node:fs";
import { afterEach, describe, expect, test, vi } from "vitest";
import { readConfig } from "../../../shared/azure/config/config.ts";
import { metadataUrl } from "../../../shared/azure/auth/credentials.ts";
import { findEndpoints } from "../../../shared/azure/config/endpoints.ts";
import { directHttp } from "../../../shared/azure/http.ts";
import { systemClock } from "../../../shared/time.ts";
import { CLOSED_URL, freePort, makeCertificate, tempFile, until } from "../../support/harness/index.ts";
import { BALANCERS, inTurn, listen, MACHINES, never, refusal, scriptedAzure } from "./scripted-azure.ts";
import { startHttpProxy, stopGoBetweens } from "../kube/go-between.ts";

afterEach(stopGoBetweens);

const id = `${BALANCERS}/lb`;
const ok = { body: {} };
const expired = refusal(401, "ExpiredAuthenticationToken");
const tokensOf = (requests) => requests.map(({ headers }) => headers.authorization.replace("Bearer ", ""));
const connectWith = (config, env = {}) => scriptedAzure(undefined, { config, env });

describe("client secret", () => {
  test("one sign-in serves every request, and the variables win", async () => {
    const env = {
      AZURE_TENANT_ID: "env-tenant",
      AZURE_CLIENT_ID: "env-app",
      AZURE_CLIENT_SECRET: "a&b=c+d\n",
    };
    const { arm, entra, requests } = await connectWith({}, env);
    await Promise.all([1, 2, 3].map(() => arm.get(id, never)));
    expect(entra.signIns).toMatchObject([
      { tenant: "env-tenant", client_id: "env-app", client_secret: "a&b=c+d" },
    ]);
    expect(entra.signIns[0].scope).toContain("https://audience.test/.default");
    expect(new Set(tokensOf(requests))).toEqual(new Set(["env-tenant-1"]));
  });

  test("a refusal names the method, the identity and Entra's reason, and no secret", async () => {
    const { signIn, entra } = await scriptedAzure();
    const error_description = "AADSTS7000215: Invalid secret hunter2.\r\nTrace ID: 1";
    entra.answer = () => ({ status: 401, body: { error: "invalid_client", error_description } });
    await expect(signIn(never)).rejects.toMatchObject({
      refused: true,
      message:
        "cannot sign in to Azure with the client secret of application app in tenant home: " +
        "invalid_client: AADSTS7000215: Invalid secret [secret].",
    });
  });

  test.each([["reset"], [{ status: 503 }]])("an outage is no refusal, and passes (%#)", async (reply) => {
    const { signIn, entra } = await scriptedAzure();
    entra.answer = () => reply;
    await expect(signIn(never)).rejects.toMatchObject({
      refused: false,
      message: expect.stringMatching(/no reply|503/),
    });
    entra.answer = () => undefined;
    await until("a token", () => signIn(never).then(() => true));
  });

  test("a token is replaced before it expires, and outlives a failed renewal", async () => {
    let skippedMs = 0;
    const clock = { ...systemClock, now: () => systemClock.now() + skippedMs };
    const { arm, entra, requests } = await scriptedAzure(undefined, { clock });
    await arm.get(id, never);
    skippedMs = 57 * 60_000;
    entra.answer = inTurn({ status: 503 }, undefined);
    while (tokensOf(requests).at(-1) === "home-1") await arm.get(id, never);
    expect(tokensOf(requests).at(-1)).toBe("home-3");
  });

  test("a token that Azure refuses is replaced once, even for a write", async () => {
    const { arm, requests } = await scriptedAzure(inTurn(expired, ok, expired));
    await arm.write({ method: "PUT", id, body: {} }, never);
    await expect(arm.get(id, never)).rejects.toMatchObject({ status: 401 });
    expect(tokensOf(requests)).toEqual(["home-1", "home-2", "home-2", "home-3"]);
  });
});

test("workload identity comes first, and follows its rotating file", async () => {
  const file = tempFile("token", "first\n");
  const { arm, entra } = await scriptedAzure(inTurn(ok, expired, ok), {
    env: { AZURE_FEDERATED_TOKEN_FILE: file },
  });
  await arm.get(id, never);
  writeFileSync(file, "second");
  await arm.get(id, never);
  expect(
    entra.signIns.map(({ client_assertion, client_secret }) => [client_assertion, client_secret]),
  ).toEqual([
    ["first", undefined],
    ["second", undefined],
  ]);
});

describe("client certificate", () => {
  const issuer = makeCertificate({ subject: "/CN=issuer", rsa: true });
  const own = makeCertificate({ subject: "/CN=app", rsa: true, issuer });
  const openssl = (...args) => execFileSync("openssl", args, { stdio: "pipe" });
  const pkcs12 = (password, ...more) =>
    openssl(
      ..."pkcs12 -export -in".split(" "),
      own.certFile,
      "-inkey",
      own.keyFile,
      "-certfile",
      issuer.certFile,
      "-passout",
      `pass:${password}`,
      ...more,
    );
  const encrypted = openssl("pkcs8", "-topk8", "-in", own.keyFile, "-passout", "pass:pw").toString();
  const tripleDes = "-keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1".split(" ");

  function withFile(content, aadClientCertPassword) {
    const aadClientCertPath = tempFile("certificate", content);
    return connectWith({ aadClientSecret: "", aadClientCertPath, aadClientCertPassword });
  }

  test.each([
    ["PEM with the issuer first", issuer.cert + own.cert + own.key, ""],
    ["PEM from Windows", `\uFEFF${own.key}${own.cert}${issuer.cert}`.replaceAll("\n", "\r\n"), ""],
    ["PEM with an encrypted key", encrypted + own.cert + issuer.cert, "pw"],
    ["PKCS#12", pkcs12("p w"), "p w"],
    ["PKCS#12 with no password", pkcs12(""), ""],
    ["PKCS#12 with a password that is not ASCII", pkcs12("pässword"), "pässword"],
    ["PKCS#12 with old ciphers", pkcs12("pw", ...tripleDes), "pw"],
    ["PKCS#12 as base64", pkcs12("").toString("base64"), ""],
  ])("%s signs the assertion and sends the chain", async (_, content, password) => {
    const { signIn, entra } = await withFile(content, password);
    await signIn(never);
    const [header, claims, signature] = entra.signIns[0].client_assertion.split(".");
    const { alg, x5c } = JSON.parse(Buffer.from(header, "base64url").toString());
    expect(x5c).toEqual([own, issuer].map(({ cert }) => new X509Certificate(cert).raw.toString("base64")));
    const key = { key: own.cert, padding: alg === "PS256" ? 6 : 1 };
    expect(
      verify("sha256", Buffer.from(`${header}.${claims}`), key, Buffer.from(signature, "base64url")),
    ).toBe(true);
  });

  test.each([
    ["a wrong password", pkcs12("pw"), "aadClientCertPassword must fit"],
    ["no key", own.cert, "with a private key"],
    ["another certificate's key", own.key + issuer.cert, "no certificate for its private key"],
  ])("%s is refused with the remedy", async (_, content, message) => {
    const { signIn } = await withFile(content, "wrong");
    await expect(signIn(never)).rejects.toMatchObject({
      refused: true,
      message: expect.stringContaining(message),
    });
  });
});

describe("managed identity", () => {
  const issue = ({ query }) => ({
    body: {
      access_token: `for-${query.resource}`,
      expires_on: Math.floor(Date.now() / 1000) + 3600,
      resource: query.resource,
    },
  });

  /** The library settles on one address for good, so every test uses one port. */
  let port;
  async function startMetadata(answer = issue) {
    const metadata = await listen(answer, { secure: false, port: (port ??= await freePort()) });
    vi.stubEnv("AZURE_POD_IDENTITY_AUTHORITY_HOST", metadata.url);
    return metadata;
  }
  const identity = (userAssignedIdentityID) => ({
    useManagedIdentityExtension: true,
    userAssignedIdentityID,
  });
  const resourceId =
    "/SUBSCRIPTIONS/sub/resourceGroups/rg/providers/Microsoft.ManagedIdentity/userAssignedIdentities/a";

  test.each([
    ["", {}],
    ["client-1", { client_id: "client-1" }],
    [resourceId, { msi_res_id: resourceId }],
  ])("identity %j asks the metadata service, past any proxy", async (name, selector) => {
    const [metadata, proxy] = [await startMetadata(), await startHttpProxy()];
    const { arm, entra, requests, url } = await connectWith(identity(name), {
      HTTPS_PROXY: proxy.url,
      HTTP_PROXY: CLOSED_URL,
    });
    await arm.get(id, never);
    expect(metadata.requests).toMatchObject([
      { path: "/metadata/identity/oauth2/token", headers: { metadata: "true" } },
    ]);
    expect(metadata.requests[0].query).toEqual({
      "api-version": "2018-02-01",
      resource: "https://audience.test",
      ...selector,
    });
    expect([entra.signIns, tokensOf(requests), proxy.targets]).toEqual([
      [],
      ["for-https://audience.test"],
      [new URL(url).host],
    ]);
  });

  test("a refusal names the identity", async () => {
    await startMetadata(() => ({
      status: 400,
      body: { error: "invalid_request", error_description: "Identity not found" },
    }));
    await expect((await connectWith(identity("absent"))).signIn(never)).rejects.toThrow(
      "user-assigned managed identity absent: invalid_request: Identity not found",
    );
  });

  test("IMDS_ENDPOINT moves the default address", () => {
    const url = new URL("http://169.254.169.254/metadata/identity/oauth2/token?a=b");
    expect(metadataUrl(url, {}).href).toBe(url.href);
    expect(metadataUrl(url, { IMDS_ENDPOINT: "http://127.0.0.1:1/" }).href).toBe(
      "http://127.0.0.1:1/metadata/identity/oauth2/token?a=b",
    );
  });

  test("the network tenant's token comes from the key vault", async () => {
    await startMetadata();
    const vault = await listen(() => ({
      body: { value: "from-vault", attributes: { exp: Date.now() / 1000 + 600 } },
    }));
    const { arm, requests } = await scriptedAzure(() => ({ body: { properties: { vaultUri: vault.url } } }), {
      config: {
        ...identity("client-2"),
        networkResourceTenantID: "other",
        auxiliaryTokenProvider: {
          subscriptionID: "sub",
          resourceGroup: "rg",
          vaultName: "v",
          secretName: "s",
        },
      },
    });
    await arm.get(id, never);
    expect(vault.requests).toMatchObject([{ path: "/secrets/s" }]);
    expect(tokensOf(requests)).toEqual(["for-https://audience.test", "from-vault"]);
  });
});

test("another tenant's network gets its own token, and machines carry both", async () => {
  const config = { networkResourceTenantID: "other", networkResourceSubscriptionID: "net" };
  const { arm, requests } = await connectWith(config);
  await arm.get(id.replace("/sub/", "/net/"), never);
  await arm.get(`${MACHINES}/vm`, never);
  expect(tokensOf(requests)).toEqual(["other-1", "home-2"]);
  expect(requests.map(({ headers }) => headers["x-ms-authorization-auxiliary"])).toEqual([
    undefined,
    "Bearer other-1",
  ]);
});

describe("proxy", () => {
  test("sign-in and Resource Manager go through HTTPS_PROXY, unless NO_PROXY says otherwise", async () => {
    const proxy = await startHttpProxy();
    const exempt = await connectWith({}, { HTTPS_PROXY: proxy.url, NO_PROXY: "localhost,0.0.0.0/8" });
    await exempt.arm.get(id, never);
    expect(proxy.targets).toEqual([]);
    const { arm, url, entra } = await connectWith({}, { https_proxy: new URL(proxy.url).host });
    await arm.get(id, never);
    expect(new Set(proxy.targets)).toEqual(new Set([url, entra.url].map((each) => new URL(each).host)));
  });

  test("a dead proxy is named, without its password", async () => {
    const { signIn } = await connectWith({}, { HTTPS_PROXY: CLOSED_URL.replace("//", "//me:sesame@") });
    const { message } = await signIn(never).catch((error) => error);
    expect(message).toContain(`HTTPS_PROXY is ${new URL(CLOSED_URL).host}`);
    expect(message).not.toContain("sesame");
  });
});

describe("endpoints", () => {
  const find = (settings, env = {}, http?) =>
    findEndpoints(readConfig(settings).config, env, http ?? directHttp(), never);

  test.each([
    ["", "management.azure.com", "login.microsoftonline.com", "management.core.windows.net"],
    [
      " azurechinacloud ",
      "management.chinacloudapi.cn",
      "login.chinacloudapi.cn",
      "management.core.chinacloudapi.cn",
    ],
    [
      "AzureUSGovernment",
      "management.usgovcloudapi.net",
      "login.microsoftonline.us",
      "management.core.usgovcloudapi.net",
    ],
  ])("cloud %j is built in", async (cloud, manager, login, audience) => {
    expect(await find({ cloud }, {}, () => expect.unreachable("no request"))).toMatchObject({
      resourceManager: `https://${manager}`,
      login: `https://${login}`,
      audience: `https://${audience}/`,
    });
  });

  test("resourceManagerEndpoint is asked without a token, and must know the cloud", async () => {
    const entry = (name) => ({
      name,
      authentication: { loginEndpoint: `https://${name}.test`, audiences: [name] },
    });
    const { url, requests } = await listen(() => ({ body: [entry("a"), entry("b")] }));
    expect(await find({ cloud: "B", resourceManagerEndpoint: url })).toEqual({
      resourceManager: url,
      login: "https://b.test",
      audience: "b",
    });
    expect(requests[0].headers.authorization).toBeUndefined();
    expect(await find({ resourceManagerEndpoint: `${url}/` })).toMatchObject({ audience: "a" });
    await expect(find({ cloud: "c", resourceManagerEndpoint: url })).rejects.toThrow('no cloud named "c"');
  });

  test("Azure Stack Hub's metadata is read under the name that the installation has", async () => {
    const authentication = { loginEndpoint: "https://login.test", audiences: ["hub"] };
    const { url } = await listen(() => ({ body: [{ name: "AzureStack-User-1234", authentication }] }));
    const found = await find({ cloud: "AzureStackCloud", resourceManagerEndpoint: url });
    expect(found).toMatchObject({ login: "https://login.test", audience: "hub" });
  });

  test("Azure Stack Hub's own name for itself does not matter, and an environment file wins", async () => {
    const authentication = { loginEndpoint: "https://adfs.test", audiences: ["hub"] };
    const { url } = await listen(() => ({ body: [{ name: "AzureStack-User-1", authentication }] }));
    const config = { cloud: "AzureStackCloud", resourceManagerEndpoint: url };
    expect(await find(config)).toEqual({ resourceManager: url, login: "https://adfs.test", audience: "hub" });
    const file = {
      resourceManagerEndpoint: url,
      activeDirectoryEndpoint: "https://file.test",
      tokenAudience: "file",
    };
    expect(await find(config, { AZURE_ENVIRONMENT_FILEPATH: tempFile("e.json", file) })).toMatchObject({
      audience: "file",
    });
  });

  test("half an environment file does not fall back on the public cloud", async () => {
    const env = {
      AZURE_ENVIRONMENT_FILEPATH: tempFile("e.json", { resourceManagerEndpoint: "https://arm.test" }),
    };
    await expect(find({ cloud: "AzureStackCloud" }, env)).rejects.toThrow("tokenAudience");
  });
});
