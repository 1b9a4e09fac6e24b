// The cloud that the last good config describes.
import { describeError, UsageError } from "../../shared/errors.ts";
import { backoff, Trigger } from "../../shared/time.ts";
import { withTimeout } from "../../shared/timeout.ts";
import type { Cloud } from "../cloud/provider.ts";
import { loadCloud, problemOf, sourceOf, type CloudSetup, type LoadedCloud } from "../runtime/load-cloud.ts";
import { configAccepted } from "./process-metrics.ts";

const VERIFY_TIMEOUT_MS = 10_000;

export interface Generation {
  /** Undefined while the config disables the provider. */
  readonly cloud: Cloud | undefined;
  /** Aborts when a newer config has taken its place. */
  readonly replaced: AbortSignal;
}

export class LiveCloud {
  readonly #setup: CloudSetup;
  #cloud: Cloud | undefined;
  #text: string | undefined;
  #replaced = new AbortController();

  constructor(setup: CloudSetup) {
    this.#setup = setup;
  }

  get current(): Generation {
    return { cloud: this.#cloud, replaced: this.#replaced.signal };
  }

  /** Puts a config that has no problems to use. If this throws, the previous one stays. */
  async adopt(loaded: LoadedCloud, signal: AbortSignal): Promise<void> {
    const { log } = this.#setup;
    const opened = loaded.disabled ? undefined : await loaded.open(signal);
    try {
      if (opened?.verify) await withTimeout(VERIFY_TIMEOUT_MS, this.#setup.clock, opened.verify, signal);
    } catch (error) {
      // At start there is nothing better to fall back on, and the loops keep trying.
      if (error instanceof UsageError || signal.aborted || this.#cloud) throw error;
      log.warn(`The credentials could not be tried yet: ${describeError(error)}`);
    }
    if (!opened) log.warn("The cloud config disables the provider, so no loop runs");
    this.#cloud = opened?.cloud;
    this.#text = loaded.config?.text;
    const previous = this.#replaced;
    this.#replaced = new AbortController();
    previous.abort();
    configAccepted.set(1);
  }

  /** Applies each change until `signal` aborts. */
  async follow(signal: AbortSignal): Promise<void> {
    const { clock } = this.#setup;
    const changed = new Trigger(clock);
    const watching = sourceOf(this.#setup)?.watch?.(changed.fire, signal);
    let failures = 0;
    let told = "";
    for (;;) {
      // A refused config is tried again: a new secret takes a while to reach every sign-in server.
      await changed.wait(signal, failures > 0 ? backoff(failures, 2000, 60_000, clock) : Infinity);
      const problem = signal.aborted ? "" : await this.#reload(signal).then(() => "", problemOf);
      if (signal.aborted) return watching;
      failures = problem ? failures + 1 : 0;
      configAccepted.set(problem ? 0 : 1);
      if (problem && problem !== told) this.#setup.log.warn(`Keeping the last good cloud config: ${problem}`);
      told = problem;
    }
  }

  async #reload(signal: AbortSignal): Promise<void> {
    const { log } = this.#setup;
    const loaded = await loadCloud(this.#setup, signal);
    if (loaded.config && loaded.config.text === this.#text) return;
    if (loaded.problems.length > 0) throw new UsageError(loaded.problems.join("; "));
    await this.adopt(loaded, signal);
    for (const warning of loaded.warnings) log.warn(warning);
    log.info("Reloaded the cloud config");
  }
}
