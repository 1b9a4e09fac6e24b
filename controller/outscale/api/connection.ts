// The way to both APIs over HTTP. It signs each request, and picks up keys and certificates that were rotated.
import { AwsV4Signer } from "aws4fetch";
import { request } from "undici";
import { describeError } from "../../../shared/errors.ts";
import type { Logger } from "../../../shared/log.ts";
import type { Clock } from "../../../shared/time.ts";
import { readPemFile } from "../../../shared/user-file.ts";
import { createDispatcher } from "./dispatcher.ts";
import { endpointsOf, readProfile, type Environment, type Profile } from "./profile.ts";

export interface Message {
  readonly service: "api" | "elasticloadbalancing";
  readonly operation: string;
  readonly body: string;
}

export interface Reply {
  readonly status: number;
  readonly retryAfter?: string;
  readonly body: string;
}

export interface Connection {
  /** For messages. */
  hostOf(message: Message): string;
  /** Calls `beforeSend` at the last moment, and sends nothing if that throws. */
  send(message: Message, beforeSend: () => void, signal: AbortSignal): Promise<Reply>;
}

export interface ConnectionOptions {
  readonly env: Environment;
  /** The value of --cloud-config. */
  readonly file: string;
  readonly userAgent: string;
  readonly clock: Clock;
  readonly log: Logger;
}

const TIMEOUT_MS = 60_000;
const REREAD_MS = 10_000;

/** The headers that authenticate a POST of `body`. */
export async function sign(
  { accessKey, secretKey, region }: { accessKey: string; secretKey: string; region: string },
  message: { url: string; service: string; body: string; datetime?: string },
): Promise<Record<string, string>> {
  const signer = new AwsV4Signer({ ...message, accessKeyId: accessKey, secretAccessKey: secretKey, region });
  return { authorization: await signer.authHeader(), "x-amz-date": signer.datetime };
}

/** Changes whenever anything that proves who we are does. */
function versionOf(profile: Profile): string {
  const { access_key, secret_key, x509_client_cert_b64: cert, x509_client_key_b64: key } = profile;
  const content = (inline: string, path: string) => inline || (path && readPemFile(path, "the PEM file"));
  const pair = [content(cert, profile.x509_client_cert), content(key, profile.x509_client_key)];
  return JSON.stringify([access_key, secret_key, ...pair]);
}

/** Throws a UsageError at once for a file or variable that cannot be used. The region may be known only later. */
export function prepareConnection(
  profile: Profile,
  { env, file, userAgent, clock, log }: ConnectionOptions,
): (region: string) => Connection {
  let current = { profile, dispatcher: createDispatcher(profile, env), version: versionOf(profile) };
  let readAt = clock.now();
  let complaint = "";

  /** A file that is broken or half written leaves the last good credentials in use. */
  function reread(): void {
    readAt = clock.now();
    try {
      const { profile: next, problems } = readProfile(env, file);
      if (problems.length > 0) throw new Error(problems.join(". "));
      const version = versionOf(next);
      if (version !== current.version) {
        const { dispatcher } = current;
        current = { profile: next, dispatcher: createDispatcher(next, env), version };
        void dispatcher.close();
        log.info("The credentials for OUTSCALE have changed, and the new ones are in use");
      }
      complaint = "";
    } catch (error) {
      const before = complaint;
      complaint = describeError(error);
      if (complaint !== before) log.warn(`Keeping the old credentials: ${complaint}`);
    }
  }

  return (region) => {
    const endpoints = endpointsOf(profile, region);
    const urlOf = ({ service, operation }: Message) =>
      service === "api" ? `${endpoints.api}/${operation}` : `${endpoints.lbu}/`;

    async function post(message: Message, beforeSend: () => void, signal: AbortSignal): Promise<Reply> {
      const { service, body } = message;
      const url = urlOf(message);
      const { access_key: accessKey, secret_key: secretKey } = current.profile;
      const signature = await sign({ accessKey, secretKey, region }, { url, service, body });
      const type = service === "api" ? "application/json" : "application/x-www-form-urlencoded";
      beforeSend();
      const response = await request(url, {
        method: "POST",
        headers: { ...signature, "content-type": type, "user-agent": userAgent },
        body,
        dispatcher: current.dispatcher,
        signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
      });
      const retryAfter = response.headers["retry-after"]?.toString();
      return { status: response.statusCode, retryAfter, body: await response.body.text() };
    }

    return {
      hostOf: (message) => new URL(urlOf(message)).host,
      async send(message, beforeSend, signal) {
        if (clock.now() - readAt >= REREAD_MS) reread();
        const { version } = current;
        const reply = await post(message, beforeSend, signal);
        if (reply.status !== 401 && reply.status !== 403) return reply;
        reread();
        return current.version === version ? reply : post(message, beforeSend, signal);
      },
    };
  };
}
