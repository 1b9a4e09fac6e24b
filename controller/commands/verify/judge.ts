// Whether the cloud agrees with a Service. The inspector decides, and no controller's word is taken for it.
import type { Inspector, PathStep, Preview } from "../../cloud/inspector.ts";
import type { Service } from "../../cluster/service.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { withFinalizers } from "../read-cluster.ts";

export const addressesOf = ({ ingress }: Pick<Service, "ingress">): string[] =>
  ingress.flatMap(({ ip, hostname }) => [hostname ?? [], ip ?? []].flat());

/** What keeps the Service from being served as it asks. Empty if nothing does. */
export async function faultsOfServed(
  inspector: Inspector,
  cluster: ClusterState,
  service: Service,
  signal: AbortSignal,
): Promise<string[]> {
  const state = withService(cluster, service);
  const preview = await inspector.plan(state, signal);
  const pending = pendingFor(preview, service);
  if (pending.length > 0) return pending;
  const verdict = preview.verdicts.get(service.key);
  if (verdict?.state !== "ready")
    return [verdict && "message" in verdict ? `${verdict.state}: ${verdict.message}` : "It is not served."];
  const published = addressesOf(service);
  const unpublished = addressesOf(verdict).filter((address) => !published.includes(address));
  return [
    ...unpublished.map((address) => `The cloud has the address ${address}, which the status lacks.`),
    ...(await inspector.explainServices(state, [asPlanned(service)], signal)).flatMap((tree) =>
      brokenLinks(tree),
    ),
  ];
}

export interface Remains {
  readonly faults: string[];
  /** What the controller leaves on purpose. */
  readonly kept: string[];
}

/** What a deleted Service has left: all that would be written if it were still waiting to go. */
export async function remainsOf(
  inspector: Inspector,
  cluster: ClusterState,
  { last, collectsLater }: { last: Service; collectsLater: boolean },
  signal: AbortSignal,
): Promise<Remains> {
  const leaving: Service = { ...last, spec: { ...last.spec, intent: "release" } };
  const preview = await inspector.plan(withService(cluster, leaving), signal);
  const verdict = preview.verdicts.get(last.key);
  const kept = verdict?.notices.flatMap(({ type, message }) => (type === "Warning" ? message : [])) ?? [];
  let faults = pendingFor(preview, last);
  if (faults.length > 0 && collectsLater) {
    // What is planned for no Service, with this one forgotten, is marked for collection.
    const { changes } = await inspector.plan(withFinalizers(cluster), signal);
    const marked = new Set(changes.flatMap(({ id, services }) => (services?.length ? [] : id)));
    const { later = [], now = [] } = Object.groupBy(preview.changes, ({ id }) =>
      marked.has(id) ? "later" : "now",
    );
    faults = pendingFor({ ...preview, changes: now }, last);
    kept.push(
      ...pendingFor({ ...preview, changes: later }, last).map((text) => `${text} (marked for collection)`),
    );
  }
  if (faults.length === 0 && verdict && "message" in verdict)
    faults = [`${verdict.state}: ${verdict.message}`];
  return { faults, kept };
}

/** Go's controller sets no conditions, so none may count. */
const asPlanned = (service: Service): Service => ({ ...service, hasFinalizer: true, conditions: [] });

function withService(cluster: ClusterState, service: Service): ClusterState {
  const others = cluster.services.filter(({ uid }) => uid !== service.uid);
  return withFinalizers({ ...cluster, services: [...others, asPlanned(service)] });
}

function pendingFor({ changes, wrongIdentity }: Preview, { key }: Service): string[] {
  if (wrongIdentity) return [wrongIdentity];
  return changes
    .filter(({ services }) => services?.includes(key))
    .map(({ action, kind, name, details }) => [`Still to ${action}: ${kind} ${name}`, ...details].join("; "));
}

function brokenLinks({ label, state, wanted, actual, remedy, children = [] }: PathStep): string[] {
  const facts = [wanted && `wanted ${wanted}`, actual && `found ${actual}`, remedy].filter(Boolean);
  return [...(state === "broken" ? [`${label}: ${facts.join("; ")}`] : []), ...children.flatMap(brokenLinks)];
}
