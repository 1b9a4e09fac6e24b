// Signing in as whoever has run `az login`, for commands typed outside the cluster.
import { AzureCliCredential } from "@azure/identity";
import { describeError } from "../../errors.ts";
import { printable, truncate } from "../../text.ts";
import { SignInError, type SignInOptions } from "./credentials.ts";
import type { Token } from "./token-cache.ts";

export async function signInWithCli({ tenant, audience }: SignInOptions): Promise<Token> {
  try {
    return await new AzureCliCredential({ tenantId: tenant || undefined }).getToken(`${audience}/.default`);
  } catch (error) {
    const message = `cannot sign in to Azure with the Azure CLI: ${describeError(error)}`;
    throw new SignInError(printable(truncate(message, 900)), true);
  }
}
