// Trading an Entra ID token for a registry's refresh token.
import { jsonOf, type Http } from "../../../shared/azure/http.ts";
import { quote } from "../../../shared/text.ts";
import { textAt } from "../untrusted.ts";
import type { AccessToken } from "./identities.ts";
import type { Login } from "./protocol.ts";
import { isRegistry } from "./registries.ts";
import { call } from "./requests.ts";

/** The user name that tells a registry that the password is a refresh token. */
const TOKEN_USER = "00000000-0000-0000-0000-000000000000";

export interface Challenge {
  readonly service: string;
  readonly exchange: URL;
}

/** The header decides where the token goes, so it is trusted no further than `domains`. */
export function parseChallenge(header: string, domains: readonly string[]): Challenge {
  if (!/^\s*Bearer(\s|$)/i.test(header)) throw new Error("the reply has no WWW-Authenticate: Bearer header");
  const found = new Map<string, string>();
  for (const [, name = "", quoted, bare = ""] of header.matchAll(
    /\b(\w+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*))/g,
  )) {
    found.set(name.toLowerCase(), quoted?.replace(/\\(.)/g, "$1") ?? bare);
  }
  const [realm, service] = [found.get("realm"), found.get("service")];
  if (!realm || !service) {
    const missing = ["realm", "service"].filter((name) => !found.get(name));
    throw new Error(`the WWW-Authenticate header has no ${missing.join(" and no ")}`);
  }
  const url = URL.parse(realm);
  if (url?.protocol !== "https:" || !isRegistry(url.host, domains)) {
    throw new Error(
      `the realm ${quote(realm)} is not an https:// address of an Azure registry, so it gets no token`,
    );
  }
  return { service, exchange: new URL("/oauth2/exchange", url.origin) };
}

export async function readChallenge(
  http: Http,
  host: string,
  domains: readonly string[],
  signal: AbortSignal,
) {
  const reply = await call(http, { url: new URL(`https://${host}/v2/`), expected: 401 }, signal);
  return parseChallenge(reply.headers["www-authenticate"] ?? "", domains);
}

export async function exchangeToken(
  http: Http,
  { service, exchange }: Challenge,
  { token, tenant }: AccessToken,
  signal: AbortSignal,
): Promise<Login> {
  const form = {
    grant_type: "access_token_refresh_token",
    service,
    tenant,
    access_token: token,
    refresh_token: token,
  };
  const reply = await call(http, { url: exchange, form, secret: token, expected: 200 }, signal);
  const password = textAt(jsonOf(reply), "refresh_token");
  if (!password) throw new Error(`${exchange.host} answered 200 with no refresh_token`);
  return { username: TOKEN_USER, password };
}
