// The kubelet's side: one request on standard input, and one reply on standard output.
import { UsageError } from "../../../shared/errors.ts";
import { isRecord, parseQuietly } from "../../../shared/json.ts";
import { quote } from "../../../shared/text.ts";
import { decodeUserText, refuseDeepNesting } from "../../../shared/user-file.ts";

const API_VERSION = "credentialprovider.kubelet.k8s.io/v1";
const MAX_BYTES = 1024 * 1024;
const SUBJECT = "the request on standard input";

export interface Request {
  readonly image: string;
  /** The pod's, if the kubelet is set up to send one. */
  readonly token: string;
  readonly annotations: Readonly<Record<string, unknown>>;
}

export interface Login {
  readonly username: string;
  readonly password: string;
}

export async function readRequest(input: AsyncIterable<Uint8Array>): Promise<Request> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of input) {
    if ((size += chunk.length) > MAX_BYTES) throw new UsageError(`${SUBJECT} is over the limit of 1 MiB`);
    chunks.push(chunk);
  }
  return parseRequest(decodeUserText(Buffer.concat(chunks), SUBJECT));
}

export function parseRequest(text: string): Request {
  refuseDeepNesting(text, SUBJECT);
  const refuse = (problem: string) => new UsageError(`${SUBJECT} ${problem}`);
  const request = parseQuietly(text);
  if (!isRecord(request)) {
    throw refuse(`is ${text.trim() ? "not a JSON object" : "empty"}. Send one CredentialProviderRequest`);
  }
  const { apiVersion, kind, image } = request;
  if (apiVersion !== API_VERSION) {
    const given = typeof apiVersion === "string" ? `apiVersion ${quote(apiVersion)}` : "no apiVersion";
    throw refuse(`has ${given}. Set ${API_VERSION} in the kubelet's CredentialProviderConfig`);
  }
  if (kind !== "CredentialProviderRequest") throw refuse("must have the kind CredentialProviderRequest");
  if (typeof image !== "string" || !image.trim()) throw refuse("names no image");
  const token = request.serviceAccountToken ?? "";
  const annotations = request.serviceAccountAnnotations ?? {};
  if (typeof token !== "string") throw refuse("must have text as its serviceAccountToken");
  if (!isRecord(annotations)) throw refuse("must have an object as its serviceAccountAnnotations");
  return { image: image.trim(), token, annotations };
}

/** With no `login`, the image is not in ACR. The kubelet keeps a login for an hour; a refresh token lasts three. */
export function replyWith(login?: Login, patterns: readonly string[] = []): string {
  // The kubelet tries every login that matches, and this one, an anonymous pull, last.
  const anonymous = { "*.azurecr.*": { username: "", password: "" } };
  return JSON.stringify({
    apiVersion: API_VERSION,
    kind: "CredentialProviderResponse",
    cacheKeyType: "Registry",
    cacheDuration: patterns.length > 0 ? "1h0m0s" : "0s",
    auth: login && { ...Object.fromEntries(patterns.map((pattern) => [pattern, login])), ...anonymous },
  });
}
