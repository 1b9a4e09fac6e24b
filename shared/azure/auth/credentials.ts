// Signing in to Entra ID.
import { createHttpHeaders, type HttpClient } from "@azure/core-rest-pipeline";
import {
  ClientAssertionCredential,
  ClientCertificateCredential,
  ClientSecretCredential,
  ManagedIdentityCredential,
  type TokenCredential,
} from "@azure/identity";
import { describeError, UsageError } from "../../errors.ts";
import { printable, truncate } from "../../text.ts";
import { readUserFile } from "../../user-file.ts";
import { readClientCertificate } from "./client-certificate.ts";
import { isRecord } from "../../json.ts";
import type { AzureConfig, Environment } from "../config/config.ts";
import { directHttp, jsonOf, type Http, type HttpReply } from "../http.ts";
import { methodOf } from "../config/sign-in-method.ts";
import type { Token } from "./token-cache.ts";

const TIMEOUT_MS = 20_000;
const METADATA_HOST = "169.254.169.254";

export class SignInError extends Error {
  override readonly name = "SignInError";
  /** The credentials are wrong or unreadable, as opposed to the service being out of reach. */
  readonly refused: boolean;

  constructor(message: string, refused: boolean) {
    super(message);
    this.refused = refused;
  }
}

export interface SignInOptions {
  readonly config: AzureConfig;
  readonly env: Environment;
  readonly http: Http;
  readonly login: string;
  readonly tenant: string;
  readonly audience: string;
}

/** Carries the library's requests, and keeps the reason for a failure, which the library drops. */
class Channel implements HttpClient {
  http: Http;
  failure: { readonly reason: string; readonly refused: boolean } | undefined;

  constructor(http: Http) {
    this.http = http;
  }

  readonly sendRequest: HttpClient["sendRequest"] = async (request) => {
    const { method, url, headers } = request;
    const body = typeof request.body === "string" ? request.body : undefined;
    const reply = await this.http(
      { method, url: new URL(url), headers: headers.toJSON(), body },
      AbortSignal.timeout(TIMEOUT_MS),
    ).catch((error: unknown) => {
      this.failure = { reason: describeError(error), refused: false };
      throw error;
    });
    const { status, text } = reply;
    this.failure = status < 300 ? undefined : refusalIn(reply);
    // Only the type is passed on, so that the library follows no redirect with a secret in hand.
    const type = createHttpHeaders({ "content-type": reply.headers["content-type"] ?? "" });
    return { request, status, headers: type, bodyAsText: text };
  };
}

function refusalIn(reply: HttpReply): Channel["failure"] {
  const body = jsonOf(reply);
  const parts = isRecord(body) ? [body.error, body.error_description] : [];
  const said = parts.filter((part) => typeof part === "string").join(": ");
  return {
    reason: said.replace(/\s*Trace ID:.*/s, "") || `the service answered ${reply.status}`,
    refused: said !== "" && [400, 401, 403].includes(reply.status),
  };
}

/** The library keeps the first managed identity client of the process for good, so there is only one. */
const metadataChannel = new Channel(directHttp());

/** IMDS_ENDPOINT moves the metadata service for sign-in as it does for the agent. */
export function metadataUrl(url: URL, env: Environment): URL {
  const base = (url.host === METADATA_HOST && env.IMDS_ENDPOINT) || url.origin;
  // The library adds a slash that the documented path lacks.
  return new URL([base, url.pathname].map((part) => part.replace(/\/+$/, "")).join("") + url.search);
}

export function describeIdentity(config: AzureConfig, tenant = config.tenantId): string {
  const method = methodOf(config) ?? "no credentials";
  if (method !== "managed identity")
    return `${method} of application ${config.aadClientId} in tenant ${tenant}`;
  const id = config.userAssignedIdentityID;
  return id ? `user-assigned managed identity ${id}` : "system-assigned managed identity";
}

/** Reads its files afresh, because federated tokens and certificates rotate. */
export async function signIn(options: SignInOptions): Promise<Token> {
  const { config, env, tenant, audience } = options;
  let channel = new Channel(options.http);
  if (methodOf(config) === "managed identity") {
    const direct = directHttp();
    channel = metadataChannel;
    channel.failure = undefined;
    channel.http = (request, signal) => direct({ ...request, url: metadataUrl(request.url, env) }, signal);
  }
  try {
    const token = await (await credentialFor(options, channel)).getToken(`${audience}/.default`);
    if (!token) throw new Error("the reply holds no token");
    return token;
  } catch (error) {
    const { reason, refused } = channel.failure ?? {
      reason: describeError(error),
      refused: error instanceof UsageError,
    };
    const shown = config.aadClientSecret ? reason.replaceAll(config.aadClientSecret, "[secret]") : reason;
    const message = `cannot sign in to Azure with the ${describeIdentity(config, tenant)}: ${shown}`;
    throw new SignInError(printable(truncate(message, 900)), refused);
  }
}

async function credentialFor(
  { config, login, tenant }: SignInOptions,
  httpClient: HttpClient,
): Promise<TokenCredential> {
  const common = { httpClient, retryOptions: { maxRetries: 0 } };
  // Discovery would ask the public cloud about a login host that the config has already vouched for.
  const entra = { ...common, authorityHost: login.replace(/\/+$/, ""), disableInstanceDiscovery: true };
  const { aadClientId: client, userAssignedIdentityID: id } = config;
  switch (methodOf(config)) {
    case "workload identity": {
      const assertion = readUserFile(config.aadFederatedTokenFile, "the federated token file").trim();
      if (!assertion) throw new UsageError("the federated token file is empty");
      return new ClientAssertionCredential(tenant, client, () => Promise.resolve(assertion), entra);
    }
    case "managed identity":
      return /\/subscriptions\//i.test(id)
        ? new ManagedIdentityCredential({ ...common, resourceId: id })
        : new ManagedIdentityCredential({ ...common, clientId: id || undefined });
    case "client certificate": {
      const certificate = await readClientCertificate(config.aadClientCertPath, config.aadClientCertPassword);
      const withChain = { ...entra, sendCertificateChain: true };
      return new ClientCertificateCredential(tenant, client, { certificate }, withChain);
    }
    default:
      return new ClientSecretCredential(tenant, client, config.aadClientSecret, entra);
  }
}
