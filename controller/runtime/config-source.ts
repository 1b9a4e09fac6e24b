// The cloud config, from a file or a Secret, once or as it changes.
import type { V1Secret } from "@kubernetes/client-node";
import { describeError, UsageError } from "../../shared/errors.ts";
import type { FlagValues } from "../../shared/cli/flags.ts";
import { apiPath, isStatus, type KubeClient } from "../../shared/kube/client.ts";
import { Informer } from "../../shared/kube/informer.ts";
import type { Logger } from "../../shared/log.ts";
import { quote, summarise } from "../../shared/text.ts";
import { pause } from "../../shared/time.ts";
import { decodeUserText, readUserFile } from "../../shared/user-file.ts";
import type { CONFIG_FLAGS } from "../options/flags.ts";
import type { ConfigText } from "../cloud/provider.ts";

/** Polled, because a mounted file is replaced through symbolic links, which a file watch loses track of. */
const FILE_POLL_MS = 1000;

export type ConfigFlags = FlagValues<typeof CONFIG_FLAGS>;

export interface ConfigSource {
  read(signal: AbortSignal): Promise<ConfigText>;
  /** Calls `onChange` whenever `read` may give something new. Absent if the config is read only once. */
  readonly watch?: (onChange: () => void, signal: AbortSignal) => Promise<void>;
}

export function configSource(flags: ConfigFlags, kube: KubeClient | undefined, log: Logger): ConfigSource {
  if (flags["cloud-config"]) return fileSource(flags["cloud-config"], flags["enable-dynamic-reloading"]);
  if (!flags["cloud-config-secret-name"]) {
    throw new UsageError(
      "there is no cloud config. Pass --cloud-config FILE or --cloud-config-secret-name NAME",
    );
  }
  if (!kube) throw new UsageError("the cloud config's Secret cannot be read without the cluster");
  return secretSource(flags, kube, log);
}

function fileSource(path: string, reloads: boolean): ConfigSource {
  const read = () => ({
    origin: `the cloud config ${quote(path)}`,
    text: readUserFile(path, "the cloud config"),
  });
  const glance = () => {
    try {
      return read().text;
    } catch (error) {
      return describeError(error);
    }
  };
  const watch = async (onChange: () => void, signal: AbortSignal) => {
    let previous: string | undefined;
    let reported: string | undefined;
    while (!signal.aborted) {
      const current = glance();
      // Half a YAML file is valid too, so a change counts once it has lasted for two looks.
      if (current === previous && current !== reported) {
        reported = current;
        onChange();
      }
      previous = current;
      await pause(FILE_POLL_MS, signal);
    }
  };
  return { read: () => Promise.resolve().then(read), ...(reloads && { watch }) };
}

function secretSource(flags: ConfigFlags, kube: KubeClient, log: Logger): ConfigSource {
  const { "cloud-config-secret-name": name, "cloud-config-secret-namespace": namespace } = flags;
  const key = flags["cloud-config-key"];
  const path = apiPath`/api/v1/namespaces/${namespace}/secrets`;
  const origin = `the Secret ${quote(`${namespace}/${name}`)}`;
  return {
    async read(signal) {
      const { data = {} } = await kube
        .get<V1Secret>(path + apiPath`/${name}`, signal)
        .catch((error: unknown) => {
          if (isStatus(error, 404)) {
            throw new UsageError(
              `${origin} does not exist. Create it with the cloud config under the key ${quote(key)}`,
            );
          }
          signal.throwIfAborted();
          throw new Error(`cannot read ${origin}`, { cause: error });
        });
      const value = Object.hasOwn(data, key) ? data[key] : undefined;
      if (value === undefined) {
        const keys = summarise(Object.keys(data).map(quote)) || "none";
        throw new UsageError(
          `${origin} has no key ${quote(key)}. Set --cloud-config-key to one it has: ${keys}`,
        );
      }
      return { origin, text: decodeUserText(Buffer.from(value, "base64"), origin) };
    },
    watch(onChange, signal) {
      const query = { fieldSelector: `metadata.name=${name}` };
      const project = (secret: V1Secret) => secret.metadata?.resourceVersion;
      const informer = new Informer({ kube, path, query, project, log });
      informer.onChange(onChange);
      return informer.run(signal);
    },
  };
}
