// A managed identity belongs to one tenant, so another tenant's token is read from a key vault.
import { describeError } from "../../errors.ts";
import type { Arm } from "../arm/arm.ts";
import { signIn, SignInError, type SignInOptions } from "./credentials.ts";
import { jsonOf } from "../http.ts";
import { collectionId } from "../resource-id.ts";
import type { Token } from "./token-cache.ts";

const TIMEOUT_MS = 60_000;
/** How long a token is used when the secret does not say when it expires. */
const ASSUMED_LIFE_MS = 10 * 60_000;

interface Secret {
  readonly value?: string;
  readonly attributes?: { readonly exp?: number };
}

/** With no `vaultDomain`, the vault's address is asked of `arm`. */
export async function readVaultToken(
  options: SignInOptions,
  vaultDomain: string | undefined,
  arm: Arm,
): Promise<Token> {
  const {
    subscriptionID = "",
    resourceGroup = "",
    vaultName = "",
    secretName = "",
  } = options.config.auxiliaryTokenProvider ?? {};
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  try {
    const id = `${collectionId(subscriptionID, resourceGroup, "Microsoft.KeyVault/vaults")}/${vaultName}`;
    const address = vaultDomain
      ? `https://${vaultName}.${vaultDomain}`
      : (await arm.get<{ properties?: { vaultUri?: string } }>(id, signal))?.properties?.vaultUri;
    if (!address?.startsWith("https://")) throw new Error("there is no such vault");
    const url = new URL(`/secrets/${secretName}?api-version=7.4`, address);
    const audience = `https://${url.hostname.replace(/^[^.]+\./, "")}`;
    const headers = { authorization: `Bearer ${(await signIn({ ...options, audience })).token}` };
    const reply = await options.http({ method: "GET", url, headers }, signal);
    const { value, attributes } = (jsonOf(reply) ?? {}) as Secret;
    if (reply.status !== 200 || !value) throw new Error(`the vault answered ${reply.status}`);
    // The secret is the token, or a token reply that holds it.
    const wrapped = jsonOf({ text: value }) as { access_token?: string } | null | undefined;
    const expiresOnTimestamp = attributes?.exp ? attributes.exp * 1000 : Date.now() + ASSUMED_LIFE_MS;
    if (expiresOnTimestamp < Date.now()) throw new Error("the secret has expired");
    return { token: wrapped?.access_token ?? value.trim(), expiresOnTimestamp };
  } catch (error) {
    const subject = `secret ${secretName} of key vault ${vaultName}`;
    throw new SignInError(
      `cannot read the network tenant's token from ${subject}: ${describeError(error)}`,
      false,
    );
  }
}
