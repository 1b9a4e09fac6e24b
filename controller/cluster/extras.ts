// EndpointSlices and Namespaces, which only some configurations need.
import type { V1EndpointSlice, V1Namespace } from "@kubernetes/client-node";
import type { KubeClient } from "../../shared/kube/client.ts";
import { Informer } from "../../shared/kube/informer.ts";
import type { Logger } from "../../shared/log.ts";
import type { ClusterState, ClusterExtras } from "./state.ts";

interface Slice {
  readonly serviceKey: string;
  readonly nodes: readonly string[];
}

interface Namespace {
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
}

type ExtraState = Pick<ClusterState, "endpointNodes" | "namespaceLabels">;

function toSlice({ metadata, endpoints }: Partial<V1EndpointSlice>): Slice | undefined {
  const service = metadata?.labels?.["kubernetes.io/service-name"];
  if (service === undefined) return undefined;
  const nodes = new Set((endpoints ?? []).flatMap(({ nodeName }) => nodeName ?? []));
  return { serviceKey: `${metadata?.namespace ?? ""}/${service}`, nodes: [...nodes].sort() };
}

function toNamespace({ metadata }: V1Namespace): Namespace {
  return { name: metadata?.name ?? "", labels: metadata?.labels ?? {} };
}

export class ExtraWatches {
  readonly #slices: Informer<V1EndpointSlice, Slice> | undefined;
  readonly #namespaces: Informer<V1Namespace, Namespace> | undefined;
  #state: ExtraState | undefined;

  /** `onChange` is told which Service is concerned, if only one is. */
  constructor(
    { kube, log, signal }: { kube: KubeClient; log: Logger; signal: AbortSignal },
    wanted: ClusterExtras,
    onChange: (serviceKey?: string) => void,
  ) {
    const changed = (serviceKey?: string) => {
      this.#state = undefined;
      onChange(serviceKey);
    };
    if (wanted.endpointNodes) {
      this.#slices = new Informer({
        kube,
        log,
        path: "/apis/discovery.k8s.io/v1/endpointslices",
        project: toSlice,
      });
      this.#slices.onChange((next, previous) => changed((next ?? previous)?.serviceKey));
      void this.#slices.run(signal);
    }
    if (wanted.namespaceLabels) {
      this.#namespaces = new Informer({ kube, log, path: "/api/v1/namespaces", project: toNamespace });
      this.#namespaces.onChange(() => changed());
      void this.#namespaces.run(signal);
    }
  }

  async synced(signal: AbortSignal): Promise<void> {
    await Promise.all([this.#slices?.synced(signal), this.#namespaces?.synced(signal)]);
  }

  state(): ExtraState {
    const byService = () => Map.groupBy(this.#slices?.values() ?? [], ({ serviceKey }) => serviceKey);
    return (this.#state ??= {
      endpointNodes:
        this.#slices &&
        new Map(
          Array.from(byService(), ([key, slices]) => [key, new Set(slices.flatMap(({ nodes }) => nodes))]),
        ),
      namespaceLabels:
        this.#namespaces && new Map(this.#namespaces.values().map(({ name, labels }) => [name, labels])),
    });
  }
}
