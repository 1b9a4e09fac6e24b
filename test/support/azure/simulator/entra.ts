import { Refusal } from "./errors.ts";
import { lower } from "./ids.ts";
import { CLIENT_ID, CLIENT_SECRET } from "./settings.ts";
import type { Store } from "./store.ts";

const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

/** Signs one application in, with its secret, to any tenant that has a subscription. */
export class Entra {
  #store: Store;
  #tokens = new Map<string, { tenant: string; expiresAt: number }>();

  constructor(store: Store) {
    this.#store = store;
  }

  /** `origin` is both the authority and the only audience. */
  answer(path: string, form: URLSearchParams, origin: string) {
    const tenant = lower(path.split("/")[1]);
    const refuse = (status, error, number, text) => ({
      status,
      body: { error, error_description: `AADSTS${number}: ${text}`, error_codes: [number] },
    });
    if (![...this.#store.subscriptions.values()].includes(tenant)) {
      return refuse(400, "invalid_tenant", 90002, `Tenant '${tenant}' not found.`);
    }
    if (path.endsWith("/openid-configuration")) {
      const base = `${origin}/${tenant}`;
      const body = {
        issuer: `${base}/v2.0`,
        token_endpoint: `${base}/oauth2/v2.0/token`,
        authorization_endpoint: `${base}/oauth2/v2.0/authorize`,
        jwks_uri: `${base}/discovery/v2.0/keys`,
      };
      return { status: 200, body };
    }
    if (form.get("client_id") !== CLIENT_ID) {
      return refuse(400, "unauthorized_client", 700016, "The application was not found in the directory.");
    }
    if (form.get("client_secret") !== CLIENT_SECRET) {
      return refuse(401, "invalid_client", 7000215, "Invalid client secret provided.");
    }
    if (
      !form
        .get("scope")
        ?.split(" ")
        .some((scope) => scope.replace(/\/+\.default$/, "") === origin)
    ) {
      return refuse(400, "invalid_resource", 500011, `No resource has the scope ${form.get("scope")}.`);
    }
    const { token } = this.issue(tenant, origin);
    const seconds = this.#store.settings.tokenSeconds;
    return { status: 200, body: { token_type: "Bearer", expires_in: seconds, access_token: token } };
  }

  issue(tenant: string, audience: string) {
    const expiresAt = this.#store.time() + this.#store.settings.tokenSeconds * 1000;
    const claims = { aud: audience, tid: tenant, appid: CLIENT_ID, exp: Math.floor(expiresAt / 1000) };
    const token = [{ typ: "JWT", alg: "none" }, claims, this.#store.uuid()].map(encode).join(".");
    this.#tokens.set(token, { tenant, expiresAt });
    return { token, expiresOnTimestamp: expiresAt };
  }

  /** The tenant of the token in an Authorization header. */
  tenantOf(header = ""): string {
    const token = this.#tokens.get(header.replace(/^Bearer /, ""));
    if (!token)
      throw new Refusal(401, "InvalidAuthenticationToken", "The access token is missing or invalid.");
    if (token.expiresAt <= this.#store.time())
      throw new Refusal(401, "ExpiredAuthenticationToken", "The token has expired.");
    return token.tenant;
  }

  /** Ends every token given out so far, sooner than its holder was told. */
  expireTokens() {
    for (const token of this.#tokens.values()) token.expiresAt = 0;
  }
}
