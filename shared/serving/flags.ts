import { isIP } from "node:net";
import { flag, type Flag, type FlagValues } from "../cli/flags.ts";

const TLS_VERSIONS = {
  // Older versions are accepted, and not offered.
  VersionTLS10: "TLSv1.2",
  VersionTLS11: "TLSv1.2",
  VersionTLS12: "TLSv1.2",
  VersionTLS13: "TLSv1.3",
} as const;

const bindAddress: Flag<string> = {
  ...flag.string("0.0.0.0", "The address that --secure-port listens on."),
  expected: "an IP address",
  parse: (text) => (isIP(text) ? text : undefined),
};

const tlsMinVersion: Flag<"TLSv1.2" | "TLSv1.3"> = {
  ...flag.string("VersionTLS12", "The oldest TLS version served: VersionTLS12 or VersionTLS13."),
  expected: "VersionTLS12 or VersionTLS13",
  parse: (text) => Object.entries(TLS_VERSIONS).find(([name]) => name === (text || "VersionTLS12"))?.[1],
};

export function servingFlags(port: number) {
  return {
    "secure-port": flag.int(port, "HTTPS port for /healthz, /readyz and /metrics. 0 serves nothing.", {
      max: 65535,
    }),
    "bind-address": bindAddress,
    "tls-cert-file": flag.string("", "PEM certificate to serve. Without one, a self-signed one is made."),
    "tls-private-key-file": flag.string(
      "",
      "PEM key of --tls-cert-file. Both are read again as they change.",
    ),
    "cert-dir": flag.string("", "Folder with a .crt and a .key named after the program. It is only read."),
    "tls-min-version": tlsMinVersion,
    "tls-cipher-suites": flag.list("", "TLS 1.2 cipher suites to offer, by their IANA names."),
    "client-ca-file": flag.string(
      "",
      "CA of the client certificates that may identify a reader of /metrics.",
    ),
    "authentication-skip-lookup": flag.bool(false, "Do not fall back on the cluster's own client CA."),
    "authentication-kubeconfig": flag.string("", "Kubeconfig for TokenReviews, if not the main one."),
    "authorization-kubeconfig": flag.string("", "Kubeconfig for SubjectAccessReviews, if not the main one."),
    "authorization-always-allow-paths": flag.list(
      "/healthz,/readyz,/livez",
      "Paths that need no credentials. A final * matches any ending.",
    ),
    ...flag.ignored("int", "http2-max-streams-per-connection"),
    ...flag.ignored(
      "bool",

      "authentication-tolerate-lookup-failure",
      "disable-http2-serving",
      "permit-address-sharing",
      "permit-port-sharing",
    ),
    ...flag.ignored(
      "duration",
      "authentication-token-webhook-cache-ttl",
      "authorization-webhook-cache-authorized-ttl",
      "authorization-webhook-cache-unauthorized-ttl",
    ),
    ...flag.ignored(
      "string",
      "requestheader-allowed-names",
      "requestheader-client-ca-file",
      "requestheader-extra-headers-prefix",
      "requestheader-group-headers",
      "requestheader-uid-headers",
      "requestheader-username-headers",
      "tls-sni-cert-key",
    ),
  };
}

export type ServingFlags = FlagValues<ReturnType<typeof servingFlags>>;
