import type { KubeClient } from "../../shared/kube/client.ts";

/** A client whose writes fail unless `mayWrite` allows them at that moment. */
export function guardWrites(kube: KubeClient, mayWrite: () => boolean): KubeClient {
  const guarded = <T>(write: () => Promise<T>) =>
    mayWrite() ? write() : Promise.reject(new Error("not sent: this process may not write now"));
  return {
    get: (path, signal) => kube.get(path, signal),
    stream: (path, idleMs, signal) => kube.stream(path, idleMs, signal),
    create: (path, body, signal) => guarded(() => kube.create(path, body, signal)),
    replace: (path, body, signal) => guarded(() => kube.replace(path, body, signal)),
    patch: (path, kind, body, signal) => guarded(() => kube.patch(path, kind, body, signal)),
    delete: (path, options, signal) => guarded(() => kube.delete(path, options, signal)),
    fork: () => guardWrites(kube.fork(), mayWrite),
  };
}
