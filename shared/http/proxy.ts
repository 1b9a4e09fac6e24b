// Which proxy a request takes, by the rules of Go's net/http and so of kubectl.
import { canonicalAddress, containsAddress, familyOf, parseCidr } from "../cidr.ts";
import { UsageError } from "../errors.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

export interface Proxy {
  /** It may hold a password, so only its host is ever shown. */
  readonly url: URL;
  /** The setting that names it. */
  readonly setting: string;
}

const NEVER_PROXIED = "127.0.0.0/8,::1";

/** Throws a UsageError if the variable that applies cannot be used. */
export function proxyFor(server: URL, env: Environment): Proxy | undefined {
  const secure = server.protocol === "https:";
  const name = secure ? "HTTPS_PROXY" : "HTTP_PROXY";
  if (!variable(env, name)) return undefined;
  const host = canonicalAddress(server.hostname.replace(/^\[|\]$/g, ""));
  if (host === "localhost") return undefined;
  const port = server.port || (secure ? "443" : "80");
  const entries = `${NEVER_PROXIED},${variable(env, "NO_PROXY")}`.toLowerCase().split(",");
  return entries.some((entry) => exempts(entry.trim(), host, port)) ? undefined : proxyIn(env, name);
}

export function proxyIn(env: Environment, name: "HTTPS_PROXY" | "HTTP_PROXY"): Proxy | undefined {
  const text = variable(env, name);
  return text ? parseProxy(text, name) : undefined;
}

export function parseProxy(text: string, setting: string): Proxy {
  // In Go both SOCKS schemes let the proxy resolve the name.
  const url = URL.parse(text.includes("://") ? text.replace(/^socks5h:/i, "socks5:") : `http://${text}`);
  if (url?.host && /^(https?|socks5):$/.test(url.protocol)) return { url, setting };
  throw new UsageError(`${setting} is not a URL like http://HOST:3128 or socks5://HOST:1080`);
}

/** For the end of a message about a failed connection. */
export function describeProxy(proxy: Proxy | undefined): string {
  return proxy ? ` through the proxy (${proxy.setting} is ${proxy.url.host})` : "";
}

function variable(env: Environment, name: string): string {
  return (env[name] || env[name.toLowerCase()] || "").trim();
}

function exempts(entry: string, host: string, port: string): boolean {
  if (entry === "*") return true;
  const range = parseCidr(entry);
  if (range) return containsAddress(range, host);
  const name = familyOf(entry) ? entry : entry.replace(new RegExp(`:${port}$`), "").replace(/^\[|\]$/g, "");
  if (familyOf(host)) return canonicalAddress(name) === host;
  // "example.com" covers itself and what is under it. ".example.com" and "*.example.com" cover only the latter.
  return name === host || (name !== "" && host.endsWith(`.${name.replace(/^\*?\./, "")}`));
}
