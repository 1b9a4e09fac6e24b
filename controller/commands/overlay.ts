// The cluster as it would be with some manifests applied.
import { UsageError } from "../../shared/errors.ts";
import type { ClusterState } from "../cluster/state.ts";
import { readManifests, ManifestError, type Manifest } from "./check/documents.ts";
import { listFiles, STDIN, readSource } from "./check/sources.ts";
import { admit, keyOfManifest } from "./check/admit.ts";

export interface Overlaid<State> {
  readonly cluster: State;
  /** Hides the node ports that were made up for new Services. */
  readonly conceal: (text: string) => string;
}

/** Reads every file before the cluster is looked at, and refuses them all if one is bad. */
export async function readServiceManifests(
  paths: readonly string[],
  namespace: string,
  signal: AbortSignal,
): Promise<Manifest[]> {
  const manifests: Manifest[] = [];
  const problems: string[] = [];
  for (const path of listFiles(paths)) {
    const file = path === STDIN ? "<stdin>" : path;
    try {
      const { services, objects } = readManifests(await readSource(path, signal));
      // Most likely the step before failed, and "no changes" would then let anything through.
      if (objects === 0 && paths.includes(path)) problems.push(`${file}: It holds no Kubernetes object.`);
      for (const manifest of services) {
        const refusals = admit(manifest.object, namespace)?.refusals ?? [];
        problems.push(
          ...refusals.map((refusal) => `${file}:${manifest.lineOf(refusal.path)}: ${refusal.message}`),
        );
      }
      manifests.push(...services);
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      problems.push(
        error instanceof ManifestError ? `${file}:${error.line}: ${error.message}` : error.message,
      );
    }
  }
  if (problems.length > 0) throw UsageError.listing("cannot use the manifests", problems);
  return manifests;
}

/** Each manifest replaces the Service of its name, but for what the API server chose for that. The last one wins. */
export function overlay<State extends ClusterState>(
  cluster: State,
  manifests: readonly Manifest[],
  namespace: string,
): Overlaid<State> {
  const live = new Map(cluster.services.map((service) => [service.key, service]));
  const services = new Map(live);
  const standIns = new Set<string>();
  for (const { object } of manifests) {
    const key = keyOfManifest(object, namespace);
    const before = live.get(key);
    const admission = admit(object, namespace, { live: before?.spec, taken: standIns });
    const service = admission?.service;
    for (const port of admission?.standIns ?? []) standIns.add(port);
    if (!before && service) services.set(key, { ...service, createdAt: Infinity });
    else if (!before) services.delete(key);
    else if (service)
      services.set(key, { ...before, spec: service.spec, leaving: undefined, conditions: [] });
    else
      services.set(key, {
        ...before,
        spec: { ...before.spec, intent: "release" },
        leaving: "type",
        conditions: [],
      });
  }
  return {
    cluster: { ...cluster, services: [...services.values()] },
    conceal: (text) => text.replace(/\b\d{5}\b/g, (port) => (standIns.has(port) ? "(new node port)" : port)),
  };
}
