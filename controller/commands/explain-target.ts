import { CommandLineError } from "../../shared/cli/flags.ts";
import { quote } from "../../shared/text.ts";

export interface Target {
  readonly kind: "service" | "node";
  /** Both are empty where none was given. */
  readonly namespace: string;
  readonly name: string;
}

/** Takes kubectl's forms, such as "svc web" and "svc/web", and also "service shop/web". */
export function readTarget(words: readonly string[], flagged: string): Target {
  const [kind = "service", ...parts] = words.flatMap((word) => word.split("/"));
  const [name = "", namespace = flagged, ...surplus] = parts.toReversed();
  if (/^(no|nodes?)$/i.test(kind) && parts.length === 1 && name) return { kind: "node", namespace: "", name };
  if (!/^(svc|services?)$/i.test(kind) || surplus.length > 0 || parts.includes("")) {
    throw new CommandLineError([
      'say what to explain: "explain service NAMESPACE/NAME", "explain node NAME", or "explain" for all Services',
    ]);
  }
  if (flagged && namespace !== flagged) {
    throw new CommandLineError([
      `--namespace is ${quote(flagged)}, but the Service is named with ${quote(namespace)}`,
    ]);
  }
  return { kind: "service", namespace, name };
}
