// The way to a cloud's API. The way to the API server is compared with kubectl's in like-kubectl.test.ts.
import { dirname } from "node:path";
import { request } from "undici";
import { afterEach, expect, test } from "vitest";
import { createDispatcher } from "../../../shared/http/dispatcher.ts";
import { CLOSED_URL, makeCertificate } from "../../support/harness/index.ts";
import { proxiable, startFront, startHttpProxy, startSocksProxy, stopGoBetweens } from "./go-between.ts";

const tls = makeCertificate();
afterEach(stopGoBetweens);

async function call(env) {
  const url = await startFront({ tls }, { intercept: (_, response) => response.end("hello") });
  const dispatcher = createDispatcher({ env: { SSL_CERT_DIR: dirname(tls.certFile), ...env } });
  return (await request(proxiable(url), { dispatcher })).body.text();
}

test.each([
  ["a CA in SSL_CERT_DIR", {}],
  ["HTTP_PROXY alone", { HTTP_PROXY: CLOSED_URL }],
  ["an HTTP_PROXY that is no URL", { HTTP_PROXY: "ftp://x" }],
  ["a range in NO_PROXY", { HTTPS_PROXY: CLOSED_URL, no_proxy: "0.0.0.0/8" }],
])("with %s, an https call goes direct", async (_, env) => expect(await call(env)).toBe("hello"));

test.each([
  ["http", () => startHttpProxy()],
  ["https", () => startHttpProxy({ tls })],
  ["socks5", startSocksProxy],
  ["socks5h", startSocksProxy],
])("HTTPS_PROXY may be %s", async (scheme, start) => {
  const { url, targets } = await start();
  expect(await call({ HTTPS_PROXY: url.replace(/^\w+/, scheme) })).toBe("hello");
  expect(targets).toHaveLength(1);
});

test("a proxy that never answers CONNECT fails the call", async () => {
  const { url } = await startHttpProxy({ mute: true });
  await expect(call({ HTTPS_PROXY: url })).rejects.toMatchObject({ code: "UND_ERR_HEADERS_TIMEOUT" });
});
