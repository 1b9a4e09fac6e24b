// Credentials and endpoints: from variables first, then from a profile file, field by field.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import JSON5 from "json5";
import { UsageError } from "../../../shared/errors.ts";
import { isRecord } from "../../../shared/json.ts";
import { nearest } from "../../../shared/spelling.ts";
import { quote, summarise } from "../../../shared/text.ts";
import { readUserFile } from "../../../shared/user-file.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

/** Each profile key with its variable. */
const VARIABLES = {
  access_key: "OSC_ACCESS_KEY",
  secret_key: "OSC_SECRET_KEY",
  region: "OSC_REGION",
  "endpoints.api": "OSC_ENDPOINT_API",
  "endpoints.lbu": "OSC_ENDPOINT_LBU",
  protocol: "OSC_PROTOCOL",
  x509_client_cert: "OSC_X509_CLIENT_CERT",
  x509_client_key: "OSC_X509_CLIENT_KEY",
  x509_client_cert_b64: "OSC_X509_CLIENT_CERT_B64",
  x509_client_key_b64: "OSC_X509_CLIENT_KEY_B64",
  tls_skip_verify: "OSC_TLS_SKIP_VERIFY",
};

type Key = keyof typeof VARIABLES;
const KEYS = Object.keys(VARIABLES) as Key[];

/** An unset key is empty. */
export type Profile = Readonly<Record<Key, string>>;

export const REGION_NAME = /^[a-z][a-z\d-]{0,61}$/;

/** `file` is the value of --cloud-config. Throws a UsageError if a file cannot be read. */
export function readProfile(
  env: Environment,
  file: string,
): { profile: Profile; problems: string[]; warnings: string[] } {
  const warnings: string[] = [];
  // A Secret made with echo ends in a newline, which is never part of a value.
  const variable = (name: string) => env[name]?.trim() ?? "";
  // A variable is fixed for the life of a pod, but a mounted Secret follows a rotation.
  const mounted = (name: string) => {
    const path = /^OSC_(ACCESS|SECRET)_KEY$/.test(name) && variable(`${name}_FILE`);
    return path ? readUserFile(path, `the file of ${name}_FILE`).trim() : "";
  };
  const saved = readSaved(file || variable("OSC_CONFIG_FILE"), variable("OSC_PROFILE"), env, warnings);
  const profile = Object.fromEntries(
    KEYS.map((key) => [key, mounted(VARIABLES[key]) || variable(VARIABLES[key]) || (saved.get(key) ?? "")]),
  ) as Profile;
  return { profile, problems: problemsOf(profile), warnings };
}

function problemsOf(profile: Profile): string[] {
  const problems: string[] = [];
  const check = (key: Key, good: boolean, fault: string) => {
    if (!good) problems.push(`${VARIABLES[key]} (${key} in a profile) ${fault}`);
  };
  const { region, protocol } = profile;
  for (const key of ["access_key", "secret_key"] as const) {
    check(key, profile[key] !== "", "is not set. In a pod, check the Secret's name and format");
    check(key, /^[!-~]*$/.test(profile[key]), "has a space or a character that no key has. Copy it again");
  }
  check(
    "region",
    !region || REGION_NAME.test(region),
    `is ${quote(region)}, but must be a region such as eu-west-2`,
  );
  check("protocol", /^(https?)?$/i.test(protocol), `is ${quote(protocol)}, but must be https or http`);
  check(
    "tls_skip_verify",
    /^(true|yes|false|no|0)?$/i.test(profile.tls_skip_verify),
    "must be true or false",
  );
  for (const key of ["endpoints.api", "endpoints.lbu"] as const) {
    check(
      key,
      !profile[key] || toUrl(profile[key], "https") !== undefined,
      "must be an http or https URL with no password or query",
    );
  }
  return problems;
}

/** OUTSCALE's own tools save endpoints without a scheme. */
function toUrl(text: string, protocol: string): string | undefined {
  const url = URL.parse(text.includes("://") ? text : `${protocol}://${text}`);
  const plain =
    url && /^https?:$/.test(url.protocol) && url.username + url.password + url.search + url.hash === "";
  return plain ? url.href.replace(/\/+$/, "") : undefined;
}

export function endpointsOf(profile: Profile, region: string): { api: string; lbu: string } {
  const url = (text: string) => toUrl(text, profile.protocol || "https") ?? "";
  return {
    api: url(profile["endpoints.api"] || `api.${region}.outscale.com/api/v1`),
    lbu: url(profile["endpoints.lbu"] || `lbu.${region}.outscale.com`),
  };
}

/** A missing file or profile is an error only if it was asked for by name. */
function readSaved(named: string, name: string, env: Environment, warnings: string[]): Map<string, string> {
  const path = named || join(env.HOME ?? homedir(), ".osc", "config.json");
  // The Go chart mounts the file in root's home, whoever the pod runs as.
  const found =
    named || [path, "/root/.osc/config.json"].slice(0, env.KUBERNETES_SERVICE_HOST ? 2 : 1).find(existsSync);
  if (!found && !name) return new Map();
  const subject = `the profile file ${quote(found ?? path)}`;
  const text = readUserFile(found ?? path, "the profile file");
  if (/^\s*\[global\]/i.test(text)) {
    warnings.push(`${subject} is v0's INI file, which has no effect. Remove the setting that names it`);
    return new Map();
  }
  const profiles = parse(text, subject);
  const chosen = Object.hasOwn(profiles, name || "default") ? profiles[name || "default"] : undefined;
  if (isRecord(chosen)) return fieldsOf(chosen, subject, warnings);
  const names = Object.keys(profiles).filter((key) => isRecord(profiles[key]) && key !== "endpoints");
  const advice =
    names.length > 0
      ? `Set OSC_PROFILE to one of ${summarise(names.map(quote), 5)}`
      : 'Its form is {"default": {"access_key": "...", "secret_key": "..."}}';
  const problem = `${subject} has no profile ${quote(name || "default")}. ${advice}`;
  if (name || !(env.OSC_ACCESS_KEY || env.OSC_ACCESS_KEY_FILE)) throw new UsageError(problem);
  return new Map();
}

/** Errors never quote the file, since it holds secrets. */
function parse(text: string, subject: string): Record<string, unknown> {
  if (text.trim() === "") throw new UsageError(`${subject} is empty`);
  let value: unknown;
  try {
    value = JSON5.parse(text);
  } catch (error) {
    const { lineNumber, columnNumber } = error as { lineNumber: number; columnNumber: number };
    throw new UsageError(
      `${subject} is not JSON at line ${lineNumber}, column ${columnNumber}: look for a missing comma, quote or brace there or just before`,
    );
  }
  if (!isRecord(value)) throw new UsageError(`${subject} must be a JSON object of profiles by name`);
  return value;
}

function fieldsOf(
  profile: Record<string, unknown>,
  subject: string,
  warnings: string[],
): Map<string, string> {
  const entries = Object.entries(profile).flatMap(([key, value]): [string, unknown][] =>
    key.toLowerCase() === "endpoints" && isRecord(value)
      ? Object.entries(value).map(([api, url]) => [`endpoints.${api}`, url])
      : [[key, value]],
  );
  const fields = new Map<string, string>();
  for (const [written, value] of entries) {
    const key = written.toLowerCase().replace(/^region_name$/, "region");
    if (!Object.hasOwn(VARIABLES, key)) {
      // Other tools keep keys of their own in the same file, so only a near miss is worth a word.
      const meant = key.startsWith("endpoints.") ? undefined : nearest(key, [...KEYS, "endpoints"], 2);
      if (meant && meant !== key)
        warnings.push(`${subject} has the unknown key ${quote(written)}. Did you mean ${meant}?`);
    } else if (typeof value === "string" || typeof value === "boolean") {
      fields.set(key, String(value).trim());
    } else if (value !== null) {
      throw new UsageError(`${key} in ${subject} must be text in quotes`);
    }
  }
  return fields;
}
