// Which hosts are registries that may be shown a token. Pure.
import { quote } from "../../../shared/text.ts";

const ACR_DOMAINS = ["azurecr.io", "azurecr.cn", "azurecr.de", "azurecr.us"];
const HOST = /^(?=.{1,259}$)[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)*(:\d{1,5})?$/;

export const isHost = (text: string): boolean => HOST.test(text.toLowerCase());

/** `suffix` is that of a private cloud's registries, if it has any. */
export function registryDomains(suffix = ""): string[] {
  const own = suffix
    .trim()
    .toLowerCase()
    .replace(/^\*?\./, "");
  return [...new Set([...ACR_DOMAINS, ...(isHost(own) ? [own] : [])])];
}

const DOMAIN_OF_CLOUD = new Map([
  ["azurepubliccloud", "azurecr.io"],
  ["azurecloud", "azurecr.io"],
  ["azurechinacloud", "azurecr.cn"],
  ["azureusgovernment", "azurecr.us"],
  ["azureusgovernmentcloud", "azurecr.us"],
]);

/**
 * The one domain whose registries can take this cloud's tokens. Undefined unless the config settles it: a managed
 * identity works in any cloud with no `cloud` key, and a private cloud may sign in at a public one.
 */
export function ownDomain(config: { cloud: string; resourceManagerEndpoint: string }): string | undefined {
  return config.resourceManagerEndpoint ? undefined : DOMAIN_OF_CLOUD.get(config.cloud.trim().toLowerCase());
}

export function isRegistry(host: string, domains: readonly string[]): boolean {
  const forms = [host, host.replace(/:\d+$/, "")];
  return HOST.test(host) && domains.some((domain) => forms.some((form) => form.endsWith(`.${domain}`)));
}

/** The patterns under which a client secret is offered for every registry. */
export function wildcardsFor(domains: readonly string[]): string[] {
  return domains.map((domain) => `*.${domain}`).filter((pattern) => pattern.includes(".azurecr."));
}

export function parseMirrors(pairs: readonly string[]): { mirrors: Map<string, string>; warnings: string[] } {
  const mirrors = new Map<string, string>();
  const warnings: string[] = [];
  for (const pair of pairs) {
    const [source = "", target = "", ...rest] = pair.replace(/\s/g, "").toLowerCase().split(":");
    if (isHost(source) && isHost(target) && !/^\d+$/.test(target) && rest.length === 0)
      mirrors.set(source, target);
    else
      warnings.push(
        `--registry-mirror ${quote(pair)} is skipped: it must be SOURCE:TARGET, two hosts with no port`,
      );
  }
  return { mirrors, warnings };
}

export interface Registry {
  readonly host: string;
  /** The host that the image names, if `host` is its mirror. */
  readonly source?: string;
}

export function registryOf(
  image: string,
  mirrors: ReadonlyMap<string, string>,
  domains: readonly string[],
): Registry | undefined {
  const named = image.replace(/\/.*/s, "").toLowerCase();
  const mirror = mirrors.get(named);
  const registry = mirror ? { host: mirror, source: named } : { host: named };
  return isRegistry(registry.host, domains) ? registry : undefined;
}
