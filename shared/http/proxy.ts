import { containsAddress, familyOf, parseCidr } from "../cidr.ts";

/** The proxy that kubectl would take from the environment. NO_PROXY often holds ranges, which undici ignores. */
export function proxyFor(server: URL, env: NodeJS.ProcessEnv): string | undefined {
  const variable = (name: string) => (env[name] || env[name.toLowerCase()])?.trim();
  const proxy = variable(server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY");
  if (!proxy) return undefined;
  const host = server.hostname.replace(/^\[|\]$/g, "");
  const port = server.port || (server.protocol === "https:" ? "443" : "80");
  const exempt = `localhost,127.0.0.0/8,::1,${variable("NO_PROXY") ?? ""}`.split(",").some((text) => {
    const entry = text.trim().toLowerCase();
    const range = parseCidr(entry);
    if (range) return containsAddress(range, host);
    const name = entry.replace(new RegExp(`:${port}$`), "").replace(/^\[|\]$|^\*(?=\.)/g, "");
    return (
      entry === "*" ||
      name === host ||
      (!familyOf(host) && name !== "" && host.endsWith(`.${name.replace(/^\./, "")}`))
    );
  });
  return exempt ? undefined : proxy.includes("://") ? proxy : `http://${proxy}`;
}
