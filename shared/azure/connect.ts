// From a checked config to a working Resource Manager client.
import type { Logger } from "../log.ts";
import { systemClock, type Clock } from "../time.ts";
import { VERSION } from "../cli/program.ts";
import { ArmClient } from "./arm/client.ts";
import type { Exchange } from "./arm/sender.ts";
import type { Target } from "./arm/target.ts";
import type { Arm } from "./arm/arm.ts";
import { isAzureStack, type AzureConfig, type Environment } from "./config/config.ts";
import { describeIdentity, signIn, type SignInOptions } from "./auth/credentials.ts";
import { findEndpoints, type Endpoints } from "./config/endpoints.ts";
import { proxiedHttp, type Http } from "./http.ts";
import { same } from "./resource-id.ts";
import { hasNetworkTenant, methodOf } from "./config/sign-in-method.ts";
import { Throttle } from "./arm/throttle.ts";
import { TokenCache, type Token } from "./auth/token-cache.ts";
import { readVaultToken } from "./auth/vault-token.ts";

export interface AzureOptions {
  /** It has passed `checkAccess`. */
  readonly config: AzureConfig;
  readonly env: Environment;
  readonly log: Logger;
  /** Asked immediately before each write is sent. */
  readonly mayWrite: () => boolean;
  /** Takes the place of the config's credentials. */
  readonly signInInstead?: (options: SignInOptions) => Promise<Token>;
  readonly clock?: Clock;
  /** Carries every request but those to the metadata service. Default: the network. */
  readonly http?: Http;
  /** It must be on the same clock. */
  readonly throttle?: Throttle;
  readonly onSignInFailure?: () => void;
  readonly onExchange?: (exchange: Exchange) => void;
  /** How long a request may go unanswered. Default: 60 s. */
  readonly timeoutMs?: number;
}

export interface AzureConnection {
  readonly arm: Arm;
  readonly endpoints: Endpoints;
  /** Like "system-assigned managed identity". */
  readonly identity: string;
  /** Gets every token that requests will need, or throws a SignInError. */
  readonly signIn: (signal: AbortSignal) => Promise<void>;
}

/** Makes no request, except for the metadata of `resourceManagerEndpoint`. */
export async function connectAzure(options: AzureOptions, signal: AbortSignal): Promise<AzureConnection> {
  const { config, env, signInInstead, clock = systemClock, throttle = new Throttle(clock) } = options;
  const getToken = (asked: SignInOptions) =>
    (signInInstead ?? signIn)(asked).catch((error: unknown) => {
      options.onSignInFailure?.();
      throw error;
    });
  const http = options.http ?? proxiedHttp(env);
  const endpoints = await findEndpoints(config, env, http, signal);
  const home = { ...endpoints, config, env, http, tenant: config.tenantId };
  const main = new TokenCache(() => getToken(home), clock);
  const network = !hasNetworkTenant(config)
    ? undefined
    : new TokenCache(
        () =>
          methodOf(config) === "managed identity" && !signInInstead
            ? readVaultToken(home, endpoints.vaultDomain, arm)
            : getToken({ ...home, tenant: config.networkResourceTenantID }),
        clock,
      );

  const tokensFor = (target: Target) => {
    if (!network || target.provider === "microsoft.keyvault") return { main };
    // Machines refer to pools and subnets in the other tenant, so their requests carry both tokens.
    return isNetworkSide(config, target) ? { main: network } : { main, auxiliary: network };
  };
  const arm: Arm = new ArmClient({
    ...options,
    http,
    clock,
    throttle,
    tokensFor,
    endpoint: endpoints.resourceManager,
    userAgent: config.userAgent || `cloud-provider-ts/${VERSION}`,
    azureStack: isAzureStack(config),
    pollSlowly: config.enableMinimumRetryAfter,
  });
  return {
    arm,
    endpoints,
    identity: describeIdentity(config),
    async signIn(signal) {
      await main.get(signal);
      await network?.get(signal);
    },
  };
}

function isNetworkSide(config: AzureConfig, { subscription, provider, type }: Target): boolean {
  if (!same(config.networkResourceSubscriptionID, config.subscriptionId))
    return same(subscription, config.networkResourceSubscriptionID);
  return provider === "microsoft.network" && type !== "networkinterfaces";
}
