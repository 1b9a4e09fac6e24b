// The kubelet's credential provider for Azure Container Registry.
import { once } from "node:events";
import { isIP } from "node:net";
import { readConfig, type AzureConfig } from "../../../shared/azure/config/config.ts";
import { checkCloud, findEndpoints } from "../../../shared/azure/config/endpoints.ts";
import { parseSettings } from "../../../shared/azure/config/syntax.ts";
import { proxiedHttp, type Http } from "../../../shared/azure/http.ts";
import { LOG_FLAGS, loggerFor } from "../../../shared/cli/common-flags.ts";
import { flag, type ParsedFlags } from "../../../shared/cli/flags.ts";
import { readCommandLine } from "../../../shared/cli/program.ts";
import { describeError, UsageError } from "../../../shared/errors.ts";
import { quote } from "../../../shared/text.ts";
import { readUserFile } from "../../../shared/user-file.ts";
import { exchangeToken, readChallenge } from "./exchange.ts";
import { accessToken, chooseIdentity, type Binding } from "./identities.ts";
import { readRequest, replyWith } from "./protocol.ts";
import {
  isHost,
  isRegistry,
  ownDomain,
  parseMirrors,
  registryDomains,
  registryOf,
  wildcardsFor,
} from "./registries.ts";

/** The kubelet waits a minute, and then logs a timeout in place of our reason. */
const DEADLINE_MS = 48_000;

export const COMMAND = {
  name: "acr-credential-provider",
  summary:
    "Answers one request of the kubelet, on standard input, with a login for Azure Container Registry.",
  positionals: ["AZURE_JSON"],
  flags: {
    "registry-mirror": {
      ...flag.list("", "SOURCE:TARGET pairs. SOURCE's images get TARGET's login."),
      short: "r",
    },
    "ib-sni-name": flag.string("", "The host name of AKS's identity bindings. It switches them on."),
    "ib-apiserver-ip": flag.string("", "The address at which that name is served."),
    "ib-default-client-id": flag.string("", "For a service account with no client annotation."),
    "ib-ca-file": flag.string("/etc/kubernetes/certs/ca.crt", "The authority that vouches for that name."),
    ...flag.ignored("string", "ib-default-tenant-id"),
    ...LOG_FLAGS,
  },
};

type Line = ParsedFlags<typeof COMMAND.flags>;

/** No other key of the controller's file can stop an image from being pulled. */
const KEYS =
  /^\s*(cloud|resourceManagerEndpoint|tenantId|useManagedIdentityExtension|userAssignedIdentityID|aadClientId|aadClientSecret)\s*$/i;

/** Every failure is one line and exit code 1, because the kubelet logs it as a part of its own line. */
export async function provideCredentials(argv: readonly string[], stop: AbortSignal): Promise<number> {
  const signal = AbortSignal.any([stop, AbortSignal.timeout(DEADLINE_MS)]);
  try {
    const line = await readCommandLine(COMMAND, argv);
    if (line) process.stdout.write(`${await answer(line, signal)}\n`);
    return 0;
  } catch (error) {
    const text = error instanceof UsageError ? error.message : describeError(error);
    throw new UsageError(text.replace(/\.?\s*\n\s*(- )?/g, ". "), { cause: error });
  }
}

async function answer(line: Line, signal: AbortSignal): Promise<string> {
  const { env } = process;
  const [file] = line.positionals;
  if (!file)
    throw new UsageError("no cloud config is named. Pass its path, usually /etc/kubernetes/azure.json");
  const binding = bindingFrom(line);
  const config = await loadConfig(file);
  const log = loggerFor(line.flags);
  const { mirrors, warnings } = parseMirrors(line.flags["registry-mirror"]);
  for (const warning of warnings) log.warn(warning);
  const request = await inTime(readRequest(process.stdin), "no request came on standard input", signal);

  // Reading the certificate authorities takes longer than all else, and many answers need no request.
  let opened: Http | undefined;
  const http: Http = async (...args) => (opened ??= proxiedHttp(env))(...args);
  const { login, registryDomain } = await findEndpoints(config, env, http, signal);
  const domains = registryDomains(registryDomain);
  const registry = registryOf(request.image, mirrors, domains);
  if (!registry) return replyWith();
  const hosts = [registry.host, ...(registry.source ? [registry.source] : [])];

  const identity = chooseIdentity(config, request, registry, binding);
  if (identity.kind === "client secret") {
    const secret = { username: config.aadClientId, password: config.aadClientSecret };
    if (secret.username && secret.password) return replyWith(secret, [...wildcardsFor(domains), ...hosts]);
    log.warn(
      `${file} has no credentials that a registry takes, so the pull is anonymous. Set useManagedIdentityExtension, or aadClientId and aadClientSecret`,
    );
    return replyWith(secret);
  }
  const own = ownDomain(config);
  if (own && !isRegistry(registry.host, [own])) {
    log.warn(
      `${registry.host} gets no token: cloud ${quote(config.cloud)} has its registries under ${own}. Use an image pull secret`,
    );
    return replyWith();
  }
  if (identity.kind === "federated identity") {
    // An unknown cloud would send the pod's token to the public cloud's sign-in.
    const { problems } = checkCloud(config, env);
    if (problems.length > 0) throw UsageError.listing(file, problems);
  }

  const who = `${identity.kind} ${identity.clientId ? quote(identity.clientId) : "of this VM"}`;
  const step = <T>(name: string, work: Promise<T>) =>
    inTime(work, "no answer came", signal).catch((cause: unknown) => {
      throw new UsageError(`${name} failed for ${registry.host}, with the ${who}: ${describeError(cause)}`);
    });
  const token = await step("the sign-in", accessToken(identity, { config, env, http, login }, signal));
  const trusted = own ? [own] : domains;
  const challenge = await step("the challenge", readChallenge(http, registry.host, trusted, signal));
  return replyWith(await step("the token exchange", exchangeToken(http, challenge, token, signal)), hosts);
}

/** For work that cannot be aborted. What can has a moment to give its own reason. */
function inTime<T>(work: Promise<T>, problem: string, signal: AbortSignal): Promise<T> {
  const late = async () => {
    if (!signal.aborted) await once(signal, "abort");
    await new Promise((resolve) => setTimeout(resolve, 50));
    throw new UsageError(`${problem} in the time that the kubelet allows`);
  };
  return Promise.race([work, late()]);
}

async function loadConfig(file: string): Promise<AzureConfig> {
  const settings = await parseSettings(readUserFile(file, "the cloud config"), file);
  // With no environment: the kubelet's AZURE_CLIENT_ID and AZURE_CLIENT_SECRET are not meant for registries.
  const { config, problems } = readConfig(
    Object.fromEntries(Object.entries(settings).filter(([key]) => KEYS.test(key))),
  );
  if (problems.length > 0) throw UsageError.listing(file, problems);
  return config;
}

function bindingFrom({ flags, given }: Line): Binding | undefined {
  const { "ib-sni-name": serverName, "ib-apiserver-ip": address } = flags;
  if (!serverName) {
    const values: Readonly<Record<string, unknown>> = flags;
    const stray = [...given].find((name) => name.startsWith("ib-") && values[name]);
    if (stray) throw new UsageError(`--${stray} needs --ib-sni-name`);
    return undefined;
  }
  if (!isHost(serverName) || !URL.canParse(`https://${serverName}`)) {
    throw new UsageError(`--ib-sni-name is ${quote(serverName)}, but must be a host name, with no scheme`);
  }
  if (!isIP(address) && (!isHost(address) || address.includes(":"))) {
    throw new UsageError(
      "--ib-sni-name needs --ib-apiserver-ip, the API server's address or name, with no port",
    );
  }
  return { serverName, address, caFile: flags["ib-ca-file"], defaultClientId: flags["ib-default-client-id"] };
}
