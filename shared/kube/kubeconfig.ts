// Reading kubeconfig files as kubectl does. Only the entries that are used have to be right.
import { delimiter, dirname, resolve } from "node:path";
import { UsageError } from "../errors.ts";
import { isRecord } from "../json.ts";
import { quote, summarise } from "../text.ts";
import { readUserFile, refuseDeepNesting } from "../user-file.ts";
import type { Access, Account, Cluster, KubeLocation, Plugin } from "./settings.ts";

interface Kubeconfig {
  readonly path: string;
  readonly content: Readonly<Record<string, unknown>>;
}

/** The server's URL is as the file has it, and may be empty if there is a `master`. */
export async function readKubeconfigs(paths: readonly string[], location: KubeLocation): Promise<Access> {
  const files = await Promise.all(paths.map(readKubeconfig));
  const origin = paths.join(delimiter);

  /** The first file to set a name wins. */
  function find(kind: "context" | "cluster" | "user", name: string): Entry {
    const entries = files.flatMap((file) => new Entry(file.path, "", file.content).entries(`${kind}s`));
    const entry = entries.find((candidate) => candidate.name === name);
    if (entry) return entry.part(kind, `${kind} ${quote(name)}`);
    const known = summarise(entries.map((candidate) => quote(candidate.name))) || "none";
    throw new UsageError(`${origin} has no ${kind} named ${quote(name)}. It has: ${known}.`);
  }

  const current =
    location.context || files.map(({ content }) => nameOf(content["current-context"])).find(Boolean);
  if (!current) {
    if (location.master) return { origin, cluster: { server: "" }, account: {} };
    throw new UsageError(
      files.some(({ content }) => Array.isArray(content.contexts) && content.contexts.length > 0)
        ? `${origin} has no current-context. Set one with "kubectl config use-context".`
        : `${origin} is not a kubeconfig: it has no context that names a cluster.`,
    );
  }
  const context = find("context", current);
  const [clusterName, userName] = [nameOf(context.raw("cluster")), nameOf(context.raw("user"))];
  const cluster = clusterName || !location.master ? clusterOf(find("cluster", clusterName)) : { server: "" };
  if (!cluster.server && !location.master) {
    throw new UsageError(
      `${origin}: the server is missing from cluster ${quote(clusterName)}. Add it, or pass --master.`,
    );
  }
  const account = userName ? accountOf(find("user", userName)) : {};
  return { origin, cluster, account, namespace: nameOf(context.raw("namespace")) || undefined };
}

function clusterOf(entry: Entry): Cluster {
  const extension = entry
    .entries("extensions")
    .find(({ name }) => name === "client.authentication.k8s.io/exec");
  return {
    server: entry.text("server") ?? "",
    ca: { data: entry.text("certificate-authority-data"), file: entry.file("certificate-authority") },
    skipVerify: entry.isOn("insecure-skip-tls-verify"),
    serverName: entry.text("tls-server-name"),
    proxyUrl: entry.text("proxy-url"),
    pluginConfig: extension?.raw("extension"),
  };
}

function accountOf(entry: Entry): Account {
  const extra = entry.part("as-user-extra");
  return {
    token: entry.text("token") ?? providerToken(entry),
    tokenFile: entry.file("tokenFile") ?? entry.file("token-file"),
    username: entry.text("username"),
    password: nameOf(entry.raw("password")),
    cert: { data: entry.text("client-certificate-data"), file: entry.file("client-certificate") },
    key: { data: entry.text("client-key-data"), file: entry.file("client-key") },
    plugin: entry.raw("exec") ? pluginOf(entry.part("exec")) : undefined,
    impersonates: {
      user: entry.text("as"),
      uid: entry.text("as-uid"),
      groups: entry.texts("as-groups"),
      extra: Object.fromEntries(extra.keys().map((key) => [key, extra.texts(key)])),
    },
  };
}

/** The token is never refreshed here: that can void the refresh token, which only kubectl would save. */
function providerToken(user: Entry): string | undefined {
  if (!user.raw("auth-provider")) return undefined;
  const provider = user.part("auth-provider");
  if (provider.text("name") !== "oidc") {
    throw user.refusal(
      'has an auth-provider that kubectl has dropped too. Use an exec plugin (for Azure, "kubelogin convert-kubeconfig"), a token or a client certificate',
    );
  }
  const token = provider.part("config").text("id-token");
  if (!token) throw user.refusal("has no id-token yet. Run any kubectl command to get one");
  return token;
}

function pluginOf(entry: Entry): Plugin {
  const command = entry.text("command");
  if (!command) throw entry.refusal("has an exec plugin with no command");
  return {
    // A bare name is sought on the PATH.
    command: /[/\\]/.test(command) ? (entry.file("command") ?? command) : command,
    args: entry.texts("args"),
    env: Object.fromEntries(entry.entries("env").map((pair) => [pair.name, nameOf(pair.raw("value"))])),
    apiVersion: entry.text("apiVersion"),
    installHint: entry.text("installHint"),
    interactiveMode: entry.text("interactiveMode"),
    provideClusterInfo: entry.isOn("provideClusterInfo"),
  };
}

/** YAML reads a name such as 2024 as a number. */
function nameOf(value: unknown): string {
  return typeof value === "string" || typeof value === "number" || typeof value === "boolean"
    ? String(value)
    : "";
}

/** A mapping in a file. Each field's type is checked when it is asked for, and no value is ever shown. */
class Entry {
  readonly #path: string;
  readonly #subject: string;
  readonly #fields: Kubeconfig["content"];

  constructor(path: string, subject: string, fields: Kubeconfig["content"]) {
    this.#path = path;
    this.#subject = subject;
    this.#fields = fields;
  }

  get name(): string {
    return nameOf(this.raw("name"));
  }

  keys(): string[] {
    return Object.keys(this.#fields);
  }

  raw(key: string): unknown {
    return this.#fields[key] ?? undefined;
  }

  text(key: string): string | undefined {
    const value = this.raw(key) ?? "";
    if (typeof value !== "string") throw this.#mistyped(key, "text");
    return value || undefined;
  }

  file(key: string): string | undefined {
    const path = this.text(key);
    return path && resolve(dirname(this.#path), path);
  }

  /** kubectl reads YAML 1.1, where these words are true. */
  isOn(key: string): boolean {
    const value = this.raw(key);
    return value === true || (typeof value === "string" && /^(y|yes|on)$/i.test(value));
  }

  texts(key: string): string[] {
    return this.#list(key).map(nameOf);
  }

  entries(key: string): Entry[] {
    return this.#list(key)
      .filter(isRecord)
      .map((fields) => new Entry(this.#path, this.#subject, fields));
  }

  part(key: string, subject = this.#subject): Entry {
    const value = this.raw(key) ?? {};
    if (!isRecord(value)) throw this.#mistyped(key, "a mapping");
    return new Entry(this.#path, subject, value);
  }

  refusal(problem: string): UsageError {
    return new UsageError(`${this.#path}: ${this.#subject || "the file"} ${problem}.`);
  }

  #list(key: string): unknown[] {
    const value = this.raw(key) ?? [];
    if (!Array.isArray(value)) throw this.#mistyped(key, "a list");
    return value;
  }

  #mistyped(key: string, type: string): UsageError {
    return this.refusal(`has ${quote(key)} of the wrong type. It must be ${type}`);
  }
}

async function readKubeconfig(path: string): Promise<Kubeconfig> {
  const content = (await parseDocument(readUserFile(path, "the kubeconfig"), path)) ?? {};
  if (isRecord(content)) return { path, content };
  throw new UsageError(`${path} is not a kubeconfig: it has no clusters, users or contexts.`);
}

async function parseDocument(text: string, path: string): Promise<unknown> {
  refuseDeepNesting(text, path);
  try {
    return JSON.parse(text);
  } catch {
    // The YAML parser is large, so it is loaded only when needed.
    const { parseAllDocuments, YAMLParseError } = (await import("yaml")).default;
    try {
      const [first] = parseAllDocuments(text, { merge: true, uniqueKeys: false, logLevel: "error" });
      if (first?.errors[0]) throw first.errors[0];
      return first?.toJS();
    } catch (error) {
      // The parser's own message quotes the line, which may hold a key or token.
      const at = error instanceof YAMLParseError ? error.linePos?.[0] : undefined;
      const place = at ? ` at line ${at.line}, column ${at.col}` : "";
      throw new UsageError(
        `${path} is not valid YAML or JSON${place}. Look for a tab, an odd space or pasted text there.`,
      );
    }
  }
}
