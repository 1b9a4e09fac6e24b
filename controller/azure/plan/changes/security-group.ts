// The security group: whose differences are due, and what each means for the other steps.
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import { stateOf, type SecurityGroup } from "../../model/resources.ts";
import { renderRules, portKey, rulesByAddress } from "../../model/security-rules.ts";
import { withClusterTags, tagChanges } from "../../model/tags.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import type { ServiceModel } from "../desired/service.ts";
import { CONTENT, forNodes, REPAIR, UPKEEP } from "../types.ts";
import { inPriorityOrder, portsOfService, type Ports } from "../desired/allowed-traffic.ts";
import type { Pools } from "./backend-pools.ts";
import { findUses, type DestinationUse } from "./security-destinations.ts";
import {
  compare,
  requestersFor,
  resolve,
  withoutAdditions,
  type Difference,
} from "./security-differences.ts";
import { overLimit, DESTINATION_LIMIT } from "./security-limits.ts";

/** Reads usually return within this, and one write then does all that a change needs. */
const NARROW_ALONE_MS = 1000;

/** So long a load balancing rule outlasts a fault of the group. After that, removing it is the only way to close. */
const CLOSE_FIRST_MS = 120_000;

export interface SecurityState {
  /** Services for which the group is not yet confirmed to be right. */
  readonly unsettled: ReadonlySet<string>;
  /** Those whose load balancing rules must not change yet. */
  readonly goesFirst: ReadonlySet<string>;
  /** Those that admit more than they ask for now. */
  readonly overexposed: ReadonlySet<string>;
  /** Those whose change has failed, or does not fit. */
  readonly stuck: ReadonlySet<string>;
  /** Node addresses that a deny rule is about to cover. They join no pool before it does. */
  readonly unguarded: ReadonlySet<string>;
}

const NONE: ReadonlySet<string> = new Set();

export function planSecurityGroup(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
  pools: Pools,
): SecurityState {
  const group = network.securityGroup;
  if (!group) return { unsettled: NONE, goesFirst: NONE, overexposed: NONE, stuck: NONE, unguarded: NONE };
  const failure = (requester: string) => builder.history.failure(keyOf(group.id), requester);
  const { uses, noRoom } = findUses(builder, network, models, pools);
  const differences = compare(builder, group, uses);
  const differing = new Set(differences.flatMap(requestersFor));
  const exposed = new Set(differences.flatMap((difference) => exposedBy(difference, "declared")));
  const forwarding = new Set(differences.flatMap((difference) => exposedBy(difference, "forwarded")));
  const active = models.filter(({ mode }) => mode !== "unchanged");
  const unconfirmed =
    stateOf(group) === "succeeded" ? [] : active.filter((model) => hasRules(model) || failure(model.uid));

  // The group shows as it was, and a write that knew nothing of a Service may be taking out what that needs.
  const overtaken = active.filter(
    (model) => builder.history.predates(keyOf(group.id), model.uid) && hasRules(model),
  );
  const inDoubt = [...unconfirmed, ...overtaken];
  // So may one that was planned while the Service seemed not to need it.
  const coming = builder.history.bodyFor(keyOf(group.id)) as SecurityGroup | undefined;
  const losing = (coming ? compare(builder, coming, uses) : []).flatMap(({ missing }) =>
    missing.map(({ requester }) => requester),
  );

  const isDue = ({ uid, blocker }: ServiceModel) =>
    blocker?.state !== "waiting" ||
    (forwarding.has(uid) && builder.hasWaited(`narrow ${uid}`, NARROW_ALONE_MS));
  const asking = models.flatMap((model) =>
    [model.uid, forNodes(model.uid)].filter((requester) => differing.has(requester) && isDue(model)),
  );
  const render = (admitted: ReadonlySet<string>, from = differences) =>
    renderRules(
      group.properties.securityRules ?? [],
      new Map(from.flatMap((difference) => resolve(difference, admitted))),
      models.filter(({ uid }) => admitted.has(uid)).flatMap(inPriorityOrder),
    );
  const refused = overLimit(group.properties.securityRules ?? [], differences, asking, render);
  for (const uid of noRoom) refused.set(uid, DESTINATION_LIMIT);

  const tags = active.length > 0 ? withClusterTags(builder.config, group.tags) : group.tags;
  const retrying = unconfirmed.filter(
    ({ uid, mode, service }) => mode === "release" || service.ingress.length === 0 || failure(uid),
  );
  const requesters = new Set([
    ...asking,
    ...retrying.map(({ uid }) => uid),
    ...(unconfirmed.length > 0 ? [REPAIR] : []),
    ...(tags !== group.tags ? [UPKEEP] : []),
  ]).difference(refused);
  const admitted = builder.request("security group", group.id, requesters);
  if (!builder.busy(group, network.scopes.securityGroup) && admitted.size > 0) {
    const culprits =
      stateOf(group) === "failed" ? new Set([...requesters.difference(admitted)].filter(failure)) : NONE;
    const before = culprits.size > 0 ? network.lastConfirmed(group.id) : undefined;
    const unsound = failure(CONTENT) !== undefined;
    const securityRules = before
      ? render(admitted.union(culprits), compare(builder, group, takeOut(uses, culprits, before, unsound)))
      : render(admitted);
    builder.write({
      kind: "security group",
      method: "PUT",
      id: group.id,
      resource: group.id,
      etag: group.etag,
      body: {
        ...group,
        tags: admitted.has(UPKEEP) ? tags : group.tags,
        properties: { ...group.properties, securityRules },
      },
      requesters: [...admitted],
      changes: describe(differences).set(UPKEEP, tagChanges(group.tags, tags)),
      outdates: [network.scopes.securityGroup],
    });
  }

  const unsettled = new Set([...differing, ...losing, ...noRoom, ...inDoubt.map(({ uid }) => uid)]);
  for (const { uid } of active) {
    const limit = refused.get(uid) ?? refused.get(forNodes(uid));
    const message = `Security group ${group.name} has no room for this Service: Azure's limit is ${limit ?? ""}. Use fewer or wider source ranges, or remove other rules.`;
    if (refused.has(uid)) builder.block(uid, { state: "held", message });
    else if (limit) builder.hold(uid, message);
    if (unsettled.has(uid)) builder.block(uid, builder.waitingFor("security group", group.id));
    builder.warnOfFailure(uid, group.id, forNodes(uid));
  }
  for (const requester of [REPAIR, UPKEEP]) builder.warnOfFailure(active[0]?.uid, group.id, requester);

  const isComing = (requester: string) => requesters.has(requester) && !failure(requester);
  const denying = inDoubt.filter(({ settings }) => settings.access.denyOthers).map(({ uid }) => uid);
  // At an address that is not ours alone, a rule's port is known to be ours only while it is forwarded.
  const closing = differences
    .filter(({ uses: here }) => !here.some(({ exclusive }) => exclusive))
    .flatMap((difference) => exposedBy(difference, "forwarded"));
  const lacking = differences.filter(({ missing }) =>
    missing.some(({ ruleSpec, requester }) => !ruleSpec.allow && isComing(requester)),
  );
  return {
    unsettled,
    goesFirst: new Set([
      ...exposed,
      ...denying,
      ...refused.keys(),
      ...closing.filter(
        (uid) =>
          (isComing(uid) && stateOf(group) === "succeeded") ||
          !builder.hasWaited(`close ${uid}`, CLOSE_FIRST_MS),
      ),
    ]),
    overexposed: new Set([
      ...forwarding,
      ...active.filter((model) => isOnWrongSide(model) && unsettled.has(model.uid)).map(({ uid }) => uid),
      ...models.filter(isOpenToNetwork).map(({ uid }) => uid),
    ]),
    stuck: new Set([...refused.keys(), ...[...requesters].filter(failure)]),
    unguarded: new Set(lacking.map(({ address }) => address)),
  };
}

function hasRules({ settings: { access }, trail }: ServiceModel): boolean {
  return access.denyOthers || Object.values(access.sources).flat().length > 0 || trail.blind;
}

const isOnWrongSide = ({ settings, currents }: ServiceModel): boolean =>
  settings.internal && currents.some(({ loadBalancer, rules }) => !loadBalancer.internal && rules.length > 0);

/** Whether a private address forwards what is no longer asked for. Azure's default rules admit the network there. */
function isOpenToNetwork(model: ServiceModel): boolean {
  const { service, settings, currents } = model;
  if (service.spec.intent === "release" || settings.haPorts) return false;
  if (!currents.some(({ loadBalancer, rules }) => loadBalancer.internal && rules.length > 0)) return false;
  const isStale = ({ forwarded, declared }: Ports) => !forwarded.isSubsetOf(declared);
  return !settings.internal || Object.values(portsOfService(model)).some(isStale);
}

/** The Services that the rules admit too much to, on their ports of that kind. */
function exposedBy({ uses, excess, missing }: Difference, ports: keyof Ports): string[] {
  const opened = excess.filter(({ rule }) => rule.allow);
  const isOpened = (use: DestinationUse) =>
    opened.some(({ rule, port, requesters }) => {
      const key = portKey(rule.protocol, port);
      // An HA rule forwards every port, and until a load balancer has been read its Service's ports stand in.
      const all =
        ports === "forwarded" &&
        (use.forwarded.has(portKey("All", 0)) || (use.adds === "on open ports" && use.forwarded.size === 0));
      return (
        !requesters.includes(forNodes(use.uid)) && (all ? requesters.includes(use.uid) : use[ports].has(key))
      );
    });
  const lacksDeny = (use: DestinationUse) =>
    (use[ports].size > 0 || use.adds === "on open ports") &&
    missing.some(({ ruleSpec, requester }) => !ruleSpec.allow && requester === use.uid);
  return uses.filter((use) => isOpened(use) || lacksDeny(use)).map(({ uid }) => uid);
}

/** A failed write stays in the resource. What may have caused it is taken out again, so that others get through. */
function takeOut(
  uses: ReadonlyMap<string, readonly DestinationUse[]>,
  culprits: ReadonlySet<string>,
  before: SecurityGroup,
  wholly: boolean,
) {
  const had = rulesByAddress(before);
  return new Map(
    Array.from(uses, ([address, here]) => [
      address,
      here.map((use) =>
        culprits.has(use.requester) ? withoutAdditions(use, had.get(address), wholly) : use,
      ),
    ]),
  );
}

function describe(differences: readonly Difference[]): Map<string, string> {
  const changes = new Map<string, string>();
  const add = (requester: string, text: string) =>
    changes.set(requester, `${changes.get(requester) ?? ""} ${text}`);
  for (const { address, excess, missing } of differences) {
    for (const { ruleSpec, requester } of missing) add(requester, `+${address} ${ruleSpec.name}`);
    for (const { rule, port, requesters } of excess)
      for (const requester of requesters) add(requester, `-${address} ${rule.name} ${port}`);
  }
  return changes;
}
