// The flags that every cloud's agent takes.
import { hostname } from "node:os";
import { kubeFlags, LOG_FLAGS, loggerFor, providerFlag } from "../shared/cli/common-flags.ts";
import { UsageError } from "../shared/errors.ts";
import { flag, type FlagTable, type FlagValues } from "../shared/cli/flags.ts";
import { servingFlags } from "../shared/serving/flags.ts";
import { quote } from "../shared/text.ts";
import { systemClock } from "../shared/time.ts";
import type { AgentCloud, Setup } from "./cloud.ts";
import { DEFAULT_METADATA_ENDPOINT } from "./metadata-client.ts";

/** Those that decide what is set on the Node, and so matter to `dump` too. */
const MACHINE_FLAGS = {
  "node-name": flag.string("", "The Node to manage. Without it, $NODE_NAME or else the host name."),
  "metadata-endpoint": flag.string(
    "",
    `URL of the metadata service. Without it, $IMDS_ENDPOINT or else ${DEFAULT_METADATA_ENDPOINT}.`,
  ),
  "wait-routes": flag.bool(false, "Mark a new Node's network unavailable until its route exists."),
};

export function agentFlags(cloud: AgentCloud) {
  return {
    ...MACHINE_FLAGS,
    "node-status-update-frequency": flag.duration("5m", "How often the Node's addresses are refreshed.", {
      positive: true,
    }),
    ...cloud.flags,
    ...providerFlag(cloud.provider),
    ...kubeFlags(20, 30),
    ...servingFlags(0),
    ...LOG_FLAGS,
  };
}

export function dumpFlags(cloud: AgentCloud) {
  return {
    output: { ...flag.choice(["text", "json"], "The format of the report."), short: "o" },
    "show-sensitive": flag.bool(false, "Also show user data, keys, user names and tag values."),
    ...MACHINE_FLAGS,
    ...cloud.flags,
    ...providerFlag(cloud.provider),
    ...LOG_FLAGS,
  };
}

export type AgentFlags = FlagValues<ReturnType<typeof agentFlags>>;

export function setupFrom(
  flags: FlagValues<typeof MACHINE_FLAGS & typeof LOG_FLAGS>,
  signal: AbortSignal,
  env = process.env,
): Setup<FlagTable> {
  const nodeName = (flags["node-name"].trim() || env.NODE_NAME?.trim() || hostname()).toLowerCase();
  // The name goes into a path and a field selector, where other characters have a meaning.
  if (!/^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/.test(nodeName)) {
    const remedy = nodeName.includes("$(")
      ? "The variable was not expanded: define it in the container's env."
      : 'Pass --node-name as "kubectl get nodes" shows it.';
    throw new UsageError(`${quote(nodeName)} is not a Node's name. ${remedy}`);
  }
  const metadataEndpoint = flags["metadata-endpoint"] || env.IMDS_ENDPOINT || DEFAULT_METADATA_ENDPOINT;
  return { nodeName, metadataEndpoint, flags, log: loggerFor(flags), clock: systemClock, signal };
}
