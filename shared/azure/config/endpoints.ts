// Where a cloud's Resource Manager and sign-in service are.
import { UsageError } from "../../errors.ts";
import { nearest } from "../../spelling.ts";
import { quote, summarise } from "../../text.ts";
import { readUserFile } from "../../user-file.ts";
import { parseSettings } from "./syntax.ts";
import { isRecord } from "../../json.ts";
import { key, readKeys, suggest } from "./types.ts";
import type { AzureConfig, Environment } from "./config.ts";
import { jsonOf, type Http } from "../http.ts";

export interface Endpoints {
  readonly resourceManager: string;
  readonly login: string;
  readonly audience: string;
  /** Known only for Microsoft's own clouds. */
  readonly vaultDomain?: string;
  /** Known only for other clouds: what the names of their container registries end with. */
  readonly registryDomain?: string;
}

const PUBLIC: Endpoints = {
  resourceManager: "https://management.azure.com",
  login: "https://login.microsoftonline.com",
  audience: "https://management.core.windows.net/",
  vaultDomain: "vault.azure.net",
};

const US_GOVERNMENT: Endpoints = {
  resourceManager: "https://management.usgovcloudapi.net",
  login: "https://login.microsoftonline.us",
  audience: "https://management.core.usgovcloudapi.net/",
  vaultDomain: "vault.usgovcloudapi.net",
};

const CHINA: Endpoints = {
  resourceManager: "https://management.chinacloudapi.cn",
  login: "https://login.chinacloudapi.cn",
  audience: "https://management.core.chinacloudapi.cn/",
  vaultDomain: "vault.azure.cn",
};

const STACK = "AzureStackCloud";
const FILE_VARIABLE = "AZURE_ENVIRONMENT_FILEPATH";

const CLOUDS = new Map([
  ["AzurePublicCloud", PUBLIC],
  ["AzureCloud", PUBLIC],
  ["AzureChinaCloud", CHINA],
  ["AzureUSGovernment", US_GOVERNMENT],
  ["AzureUSGovernmentCloud", US_GOVERNMENT],
]);
const NAMES = [...CLOUDS.keys(), STACK];

const FILE_KEYS = {
  resourceManagerEndpoint: key.string(""),
  tokenAudience: key.string(""),
  activeDirectoryEndpoint: key.string(""),
  containerRegistryDNSSuffix: key.string(""),
};

const exactName = (cloud: string) => nearest(cloud || "AzurePublicCloud", NAMES, 0);

/** The Go provider takes any unknown name as the public cloud. That is kept only where it was clearly meant. */
const meansPublic = (cloud: string) =>
  /^(azure)?[ _-]?(public|global)?[ _-]?(cloud)?$/i.test(cloud) ||
  CLOUDS.get(nearest(cloud, NAMES, 2) ?? "") === PUBLIC;

const isHttps = (text: string) => URL.parse(text)?.protocol === "https:";

export function checkCloud(
  { cloud, resourceManagerEndpoint }: AzureConfig,
  env: Environment,
): { problems: string[]; warnings: string[] } {
  const problems: string[] = [];
  const warnings: string[] = [];
  const name = exactName(cloud);
  if (resourceManagerEndpoint) {
    if (!isHttps(resourceManagerEndpoint)) problems.push("resourceManagerEndpoint must be an https:// URL");
  } else if (name === STACK) {
    if (!env[FILE_VARIABLE])
      problems.push(`cloud ${STACK} needs resourceManagerEndpoint or ${FILE_VARIABLE}`);
  } else if (!name && meansPublic(cloud)) {
    warnings.push(`cloud ${quote(cloud)} is taken as AzurePublicCloud`);
  } else if (!name) {
    problems.push(
      `cloud ${quote(cloud)} is not supported. Use one of ${NAMES.join(", ")}, ` +
        `or set resourceManagerEndpoint${suggest(cloud, NAMES)}`,
    );
  }
  return { problems, warnings };
}

/** The built-in cloud, then what `resourceManagerEndpoint` says, then Azure Stack's environment file. */
export async function findEndpoints(
  config: AzureConfig,
  env: Environment,
  http: Http,
  signal: AbortSignal,
): Promise<Endpoints> {
  const name = exactName(config.cloud);
  const file = name === STACK ? env[FILE_VARIABLE] : undefined;
  let found: Partial<Endpoints> | undefined;
  if (config.resourceManagerEndpoint) found = await fetchEndpoints(config, http, signal);
  if (file) found = { ...found, ...(await readEnvironmentFile(file)) };
  if (!found) return CLOUDS.get(name ?? "") ?? PUBLIC;

  const { resourceManager = "", login = PUBLIC.login, audience = "", registryDomain } = found;
  const source = file ? `${FILE_VARIABLE} ${quote(file)}` : "resourceManagerEndpoint's metadata";
  if (!isHttps(resourceManager) || !isHttps(login) || !audience) {
    throw new UsageError(
      `${source} must give resourceManagerEndpoint and activeDirectoryEndpoint as https:// URLs, and tokenAudience`,
    );
  }
  return { resourceManager, login, audience, registryDomain };
}

async function readEnvironmentFile(path: string): Promise<Partial<Endpoints>> {
  const subject = `${FILE_VARIABLE} ${quote(path)}`;
  const settings = await parseSettings(readUserFile(path, FILE_VARIABLE), subject);
  const place = { path: "", problems: [], warnings: [] };
  const file = readKeys(FILE_KEYS, settings, place);
  if (place.problems.length > 0) throw UsageError.listing(subject, place.problems);
  const { resourceManagerEndpoint: resourceManager, tokenAudience: audience } = file;
  return {
    ...(resourceManager && audience && { resourceManager, audience }),
    ...(file.activeDirectoryEndpoint && { login: file.activeDirectoryEndpoint }),
    ...(file.containerRegistryDNSSuffix && { registryDomain: file.containerRegistryDNSSuffix }),
  };
}

interface CloudMetadata {
  readonly name?: unknown;
  readonly resourceManager?: string;
  readonly suffixes?: { readonly acrLoginServer?: unknown };
  readonly authentication?: { readonly loginEndpoint?: string; readonly audiences?: readonly string[] };
}

async function fetchEndpoints(config: AzureConfig, http: Http, signal: AbortSignal): Promise<Endpoints> {
  const { cloud, resourceManagerEndpoint: endpoint } = config;
  const url = new URL(`${endpoint.replace(/\/+$/, "")}/metadata/endpoints?api-version=2019-05-01`);
  const subject = `resourceManagerEndpoint: ${url.origin}${url.pathname}`;
  const reply = await http({ method: "GET", url, headers: {} }, signal).catch((cause: unknown) => {
    signal.throwIfAborted();
    throw new Error(`cannot read ${subject}`, { cause });
  });
  const entries = [jsonOf(reply)].flat().filter(isRecord) as CloudMetadata[];
  if (reply.status !== 200 || entries.length === 0) {
    throw new Error(`${subject} answered ${reply.status}, with no description of a cloud`);
  }
  const entry =
    entries.find(({ name }) => !cloud || String(name).toLowerCase() === cloud.toLowerCase()) ??
    // Each Azure Stack Hub has a name of its own, such as AzureStack-User-ID.
    (exactName(cloud) === STACK && entries.length === 1 ? entries[0] : undefined);
  if (!entry) {
    const names = summarise(entries.map(({ name }) => quote(String(name))));
    throw new UsageError(`${subject} has no cloud named ${quote(cloud)}. Set cloud to one of ${names}`);
  }
  const registryDomain = entry.suffixes?.acrLoginServer;
  return {
    ...(typeof registryDomain === "string" && { registryDomain }),
    resourceManager: entry.resourceManager || endpoint,
    login: entry.authentication?.loginEndpoint ?? "",
    audience: entry.authentication?.audiences?.[0] ?? "",
  };
}
