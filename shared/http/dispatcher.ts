// The one way to reach a server: directly or through its proxy, trusting what Go would trust.
// A metadata service is never reached this way.
import type { Dispatcher } from "undici";
import connect from "undici/lib/api/api-connect.js";
import Agent from "undici/lib/dispatcher/agent.js";
import Pool from "undici/lib/dispatcher/pool.js";
import ProxyAgent from "undici/lib/dispatcher/proxy-agent.js";
import { CONNECTING } from "./connecting.ts";
import { proxyFor, proxyIn, type Environment, type Proxy } from "./proxy.ts";
import { systemAuthorities, tlsOptions, type TlsSettings } from "./trust.ts";

export interface DispatcherOptions {
  readonly env: Environment;
  readonly tls?: TlsSettings;
  /** Carries every request, whatever `env` says. */
  readonly proxy?: Proxy;
  /** The most connections to one server. Default: no limit. */
  readonly connections?: number;
}

/** Throws a UsageError if HTTPS_PROXY cannot be used, and another error for a certificate and key that are no pair. */
export function createDispatcher({ env, tls = {}, proxy, connections }: DispatcherOptions): Dispatcher {
  if (!proxy) proxyIn(env, "HTTPS_PROXY");
  const toServer = tlsOptions(tls, env);
  const pooling = { ...CONNECTING, connections };

  const through = ({ url }: Proxy) => {
    // kubectl takes the kubeconfig's authority for the proxy too.
    const ca = tls.ca && [tls.ca, ...systemAuthorities(env)].join("\n");
    return new ProxyAgent({
      ...pooling,
      uri: url.href,
      requestTls: toServer,
      proxyTls:
        url.protocol === "https:" ? tlsOptions({ ...tls, ca, serverName: undefined }, env) : undefined,
      clientFactory: tunnelPool,
    });
  };
  return new Agent({
    factory(origin) {
      const chosen = proxy ?? proxyFor(new URL(origin), env);
      return chosen ? through(chosen) : new Pool(origin, { ...pooling, connect: toServer });
    },
  });
}

function tunnelPool(proxy: URL, options: object): Dispatcher {
  // No request's own time limit covers the wait for a tunnel.
  const pool = new Pool(proxy, { ...options, ...CONNECTING, headersTimeout: CONNECTING.connectTimeout });
  // Only undici's index gives a pool this method.
  return Object.assign(pool, { connect });
}
