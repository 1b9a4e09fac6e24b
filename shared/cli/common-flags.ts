// The flags that the agent and the controller share.
import { flag, type FlagValues } from "./flags.ts";
import { createLogger, type Logger } from "../log.ts";

export const LOG_FLAGS = {
  v: flag.int(0, "Log verbosity: debug from 3, trace from 5."),
  "log-format": flag.choice(["text", "json"], "The format of log lines, which go to standard error."),
  ...flag.ignored("string", "vmodule"),
  ...flag.ignored("duration", "log-flush-frequency"),
};

export function loggerFor(flags: FlagValues<typeof LOG_FLAGS>): Logger {
  return createLogger({ format: flags["log-format"], verbosity: flags.v });
}

export function kubeFlags(qps: number, burst: number) {
  return {
    kubeconfig: flag.string("", "Path of a kubeconfig. Without it, the pod's service account is used."),
    master: flag.string("", "URL of the API server, in place of the kubeconfig's."),
    "kube-api-qps": flag.float(qps, "Requests a second to the API server. Below 0, no limit.", {
      min: -Infinity,
    }),
    "kube-api-burst": flag.int(burst, "Requests that may go at once before --kube-api-qps applies."),
    ...flag.ignored("string", "kube-api-content-type"),
    ...flag.ignored("duration", "min-resync-period"),
  };
}

/** `runProgram` acts on this flag before the others are parsed. */
export function providerFlag(provider: string) {
  return { "cloud-provider": flag.string(provider, "The cloud. Another one starts that cloud's command.") };
}
