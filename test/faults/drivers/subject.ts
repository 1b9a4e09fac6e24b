import assert from "node:assert/strict";
import type { Cluster } from "../../support/harness/index.ts";
import { conditionOf, type ServiceFields, type Services } from "../../support/harness/services.ts";

/** What the fault drivers need of a cloud. It comes with Nodes, and with no controller running. */
export interface Subject {
  cluster: Cluster;
  services: Services;
  start(options?: { kubeconfig?: string; flags?: string[] }): unknown;
  /** SIGKILL. Resolves once the process has ended. */
  kill(): Promise<unknown>;
  /**
   * Both are awaited, with a label such as the operation and its resource. `before` drops the request by
   * returning true. `after` runs once the write has taken effect, before the reply. Returns an undo.
   */
  onWrite(before: (label: string) => Promise<boolean>, after: (label: string) => Promise<void>): () => void;
  /** The fields that make a Service internal or public. */
  exposure(internal: boolean): ServiceFields;
  /** How the cloud differs from what the Services and Nodes ask for now, leaks included. */
  differences(): string[] | Promise<string[]>;
  /** The invariants broken since the last call. It is called only once the cloud has converged. */
  violations(): string[] | Promise<string[]>;
  /** Fails unless further passes write nothing. */
  expectQuiet(): Promise<unknown>;
}

/** True once every Service is ready or gone and the cloud has exactly what they ask for. Until then it throws. */
export async function hasConverged(subject: Subject) {
  const pending = subject.services.all().filter(({ metadata, spec, status }) => {
    if (metadata.deletionTimestamp) return true;
    return spec.type === "LoadBalancer" ? conditionOf({ status })?.status !== "True" : metadata.finalizers;
  });
  const left = [
    ...pending.map(({ metadata }) => `${metadata.name} is pending`),
    ...(await subject.differences()),
  ];
  if (left.length > 0) throw new Error(left.slice(0, 10).join("; "));
  return true;
}

export async function converge(subject: Subject, timeoutMs = 90_000) {
  await subject.services.waitFor("convergence", () => hasConverged(subject), { timeoutMs, intervalMs: 50 });
  assert.deepEqual(await subject.violations(), []);
}
