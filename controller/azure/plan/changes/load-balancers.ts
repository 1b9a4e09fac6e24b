// Load balancers: which Services' edits are due, and whether the result is a write or a deletion.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES } from "../../../../shared/cidr.ts";
import { namePrefixOf, clusterPoolName, localPoolName } from "../../model/names.ts";
import { stateOf, type Frontend } from "../../model/resources.ts";
import { isDeny } from "../../model/security-rules.ts";
import { withClusterTags, tagChanges } from "../../model/tags.ts";
import { poolsOf, targetOf, loadBalancerOf, LoadBalancer } from "../../model/load-balancer.ts";
import { hasMembers } from "../../model/backend-pool.ts";
import { hasSeveralLoadBalancers, isPreconfigured } from "../../model/load-balancer-config.ts";
import { isNamedOn, type ServiceModel, type Current } from "../desired/service.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { CONTENT, UPKEEP, REPAIR } from "../types.ts";
import { placeOf } from "../current/zones.ts";
import { privateLinkOn } from "../current/private-link.ts";
import { applyEdits, editOf, hasGrown, isEmpty, NO_DROPS, undoOf, type Edit } from "./load-balancer-edits.ts";
import { isUsable } from "./public-ips.ts";
import type { Pools } from "./backend-pools.ts";
import { removeLink } from "./private-links.ts";
import type { SecurityState } from "./security-group.ts";

interface Context {
  readonly builder: PlanBuilder;
  readonly network: Network;
  readonly models: readonly ServiceModel[];
  readonly pools: Pools;
  readonly security: SecurityState;
  /** Services whose change has failed at an earlier step. */
  readonly stuck: ReadonlySet<string>;
}

export interface LoadBalancerOutcome {
  /** The Services that are not done with the load balancers. */
  readonly unfinished: ReadonlySet<string>;
  /** The load balancers with a change that Azure has refused. */
  readonly failing: readonly LoadBalancer[];
  /** Those that are about to be deleted. */
  readonly vacated: ReadonlySet<LoadBalancer>;
  /** Those that are Failed and due for a repair. A write of a pool would provision the same content again. */
  readonly broken: ReadonlySet<LoadBalancer>;
}

/** How long a load balancer's last Service waits for a new one, which would save deleting it. */
const SUCCESSOR_MS = 30_000;

export function planLoadBalancers(context: Context): LoadBalancerOutcome {
  const { network, models } = context;
  const all = new Set([...network.existing, ...models.flatMap(({ desired }) => desired?.loadBalancer ?? [])]);
  const concerned = new Map(Array.from(all, (loadBalancer) => [loadBalancer, [] as ServiceModel[]]));
  for (const model of models) {
    const places = [...model.currents, ...(model.desired ? [model.desired] : [])].map(
      ({ loadBalancer }) => loadBalancer,
    );
    for (const loadBalancer of new Set([...places, ...model.doubted]))
      concerned.get(loadBalancer)?.push(model);
  }
  const outcomes = Array.from(concerned, ([loadBalancer, here]) => ({
    loadBalancer,
    ...new LoadBalancerPlan(context, loadBalancer, here).run(),
  }));
  const where = (key: "failing" | "vacated" | "broken") =>
    outcomes.filter((outcome) => outcome[key]).map(({ loadBalancer }) => loadBalancer);
  return {
    unfinished: new Set(outcomes.flatMap(({ unfinished }) => unfinished)),
    failing: where("failing"),
    vacated: new Set(where("vacated")),
    broken: new Set(where("broken")),
  };
}

class LoadBalancerPlan {
  readonly #context: Context;
  readonly #builder: PlanBuilder;
  readonly #loadBalancer: LoadBalancer;
  /** The Services that are on it, want to be, or may be. */
  readonly #concerned: readonly ServiceModel[];
  readonly #members: readonly { model: ServiceModel; current: Current | undefined }[];
  /** Lower-case names of the frontends that some Service goes on using, and of the pools that one wants. */
  readonly #kept = { frontends: new Set<string>(), pools: new Set<string>() };
  /** Frontends that a Service wants to join. It may never come, and nobody would then remove them. */
  readonly #awaited = new Set<string>();

  constructor(context: Context, loadBalancer: LoadBalancer, concerned: readonly ServiceModel[]) {
    this.#concerned = concerned;
    this.#context = context;
    this.#builder = context.builder;
    this.#loadBalancer = loadBalancer;
    this.#members = concerned
      .map((model) => ({ model, current: model.currents.find((item) => item.loadBalancer === loadBalancer) }))
      .filter(({ model, current }) => current ?? model.desired?.loadBalancer === loadBalancer);
    for (const family of FAMILIES)
      this.#kept.pools.add(keyOf(clusterPoolName(this.#builder.clusterName, family)));
    for (const { model, current } of this.#members) {
      const desired = this.#desiredHere(model);
      const unchanged = model.mode === "unchanged";
      for (const { name } of (unchanged ? current?.frontends : desired?.frontends) ?? []) {
        const frontend = loadBalancer.frontend(name);
        if (!frontend || this.#isUsing(model, frontend)) this.#kept.frontends.add(keyOf(name));
        else if (!unchanged) this.#awaited.add(keyOf(name));
      }
      for (const { name } of desired?.pools ?? []) this.#kept.pools.add(keyOf(name));
    }
  }

  run(): { unfinished: string[]; failing: boolean; vacated: boolean; broken: boolean } {
    const [builder, loadBalancer] = [this.#builder, this.#loadBalancer];
    const { id, current } = loadBalancer;
    const failure = (requester: string) => builder.history.failure(keyOf(id), requester);
    const active = this.#members.filter(({ model }) => model.mode !== "unchanged");
    const doubtful = this.#concerned.filter((model) => this.#isInDoubt(model));
    const unfinished = new Set(doubtful.map(({ uid }) => uid));
    const edits: Edit[] = [];
    for (const member of active) {
      const { value } = builder.attempt(member.model.uid, () => this.#nextEdit(member.model, member.current));
      if (value !== "done") unfinished.add(member.model.uid);
      if (typeof value === "object") edits.push(value);
    }

    const users = active.filter(({ model }) => this.#isOn(model));
    const tags =
      users.length > 0 && !loadBalancer.basic
        ? withClusterTags(builder.config, current?.tags)
        : current?.tags;
    const failed = current !== undefined && stateOf(current) === "failed" && doubtful.length > 0;
    const suspects = failed
      ? this.#members.map(({ model }) => model).filter((model) => this.#isUnconfirmed(model))
      : [];
    // A culprit stays a requester while its part is being taken out, or its wait would start afresh.
    const retrying = doubtful.filter(
      (model) =>
        failure(model.uid) !== undefined ||
        suspects.includes(model) ||
        (failed && (model.mode === "release" || model.service.ingress.length === 0)),
    );
    const requesters = new Set([
      ...[...edits.map(({ model }) => model), ...retrying].map(({ uid }) => uid),
      ...(failed ? [REPAIR] : []),
      ...(current && tags !== current.tags ? [UPKEEP] : []),
    ]);
    const admitted = builder.request("load balancer", id, requesters);
    for (const uid of unfinished) builder.block(uid, builder.waitingFor("load balancer", id));
    for (const requester of [REPAIR, UPKEEP]) builder.warnOfFailure(users[0]?.model.uid, id, requester);

    const outcome = {
      unfinished: [...unfinished],
      failing: requesters.values().some(failure),
      vacated: false,
      broken: failed,
    };
    if (builder.busy(current, this.#context.network.scopes.loadBalancers) || admitted.size === 0)
      return outcome;
    const culprits = [...new Set([...retrying, ...suspects])].filter(({ uid }) => !admitted.has(uid));
    const chosen = this.#withoutSuspect(doubtful, [
      ...culprits.flatMap((model) => this.#undo(model)),
      ...edits.filter(({ model }) => admitted.has(model.uid)),
    ]);
    const newTags = admitted.has(UPKEEP) || !current ? tags : current.tags;
    return {
      ...outcome,
      vacated: this.#write(chosen, [...admitted], newTags, requesters.difference(admitted)),
    };
  }

  /** Whether the Service has to wait for an operation that has failed or is running. */
  #isInDoubt(model: ServiceModel): boolean {
    const loadBalancer = this.#loadBalancer;
    if (model.mode === "unchanged" || !loadBalancer.current || loadBalancer.confirmed) return false;
    return this.#isOn(model) || model.doubted.includes(loadBalancer);
  }

  /** Whether the Service has added or changed something since the last version that Azure confirmed. */
  #isUnconfirmed({ namePrefix }: ServiceModel): boolean {
    const { id } = this.#loadBalancer;
    const before = this.#context.network.lastConfirmed(id);
    return before !== undefined && hasGrown(this.#loadBalancer, loadBalancerOf(id, before), namePrefix);
  }

  /** A failed write stays in the resource. What may have caused it is taken out again, so that others get through. */
  #undo(model: ServiceModel): Edit[] {
    const loadBalancer = this.#loadBalancer;
    const before = this.#context.network.lastConfirmed(loadBalancer.id);
    // Without a version to go back to, only a Service that was never served can be taken out.
    if (model.mode === "release" || (!before && model.service.ingress.length > 0)) return [];
    return [undoOf(model, loadBalancer, new LoadBalancer(loadBalancer.id, before))];
  }

  /**
   * A new leader has no version to go back to. Rules are added at the end, so while Azure rejects what it holds, each
   * write takes out the last one that may never have served, and adds none.
   */
  #withoutSuspect(doubtful: readonly ServiceModel[], edits: readonly Edit[]): readonly Edit[] {
    const { id, rules } = this.#loadBalancer;
    const { history } = this.#builder;
    if (!history.failure(keyOf(id), CONTENT) || this.#context.network.lastConfirmed(id)) return edits;
    const undecided = this.#concerned.filter(({ blocker }) => blocker && blocker.state !== "held");
    const suspects = new Map(
      [...doubtful, ...undecided]
        .filter(({ uid, trail }) => trail.blind || history.failure(keyOf(id), uid))
        .map((model) => [model.namePrefix, model]),
    );
    const last = rules.findLast(({ name }) => suspects.has(namePrefixOf(name) ?? ""));
    const model = last && suspects.get(namePrefixOf(last.name) ?? "");
    if (!model) return edits;
    const present = new Set(rules.map(({ name }) => keyOf(name)));
    const rest = edits.map((edit) => ({
      ...edit,
      rules: edit.rules.filter(({ name }) => present.has(keyOf(name))),
    }));
    // Whatever else goes may be the fault. And an older rule must not go in place of one whose turn is about to come.
    if (undecided.includes(model) || edits.some(({ drop }) => drop.rules.length > 0)) return rest;
    const drop = { ...NO_DROPS, rules: [keyOf(last.name)] };
    return [{ model, frontends: [], rules: [], probes: [], pools: [], drop }, ...rest];
  }

  /** To pin a frontend's address is not yet to use it. */
  #isUsing({ namePrefix, service }: ServiceModel, frontend: Frontend): boolean {
    const address = this.#context.network.addressOf(frontend);
    const named = [frontend, ...this.#loadBalancer.rulesOn(frontend.name)].some(
      ({ name }) => namePrefixOf(name) === namePrefix,
    );
    return named || service.ingress.some(({ ip }) => ip === address);
  }

  /** Whether the Service is on this load balancer, rather than pointing at an address on someone else's. */
  #isOn(model: ServiceModel): boolean {
    return (
      model.desired?.loadBalancer === this.#loadBalancer || isNamedOn(this.#loadBalancer, model.namePrefix)
    );
  }

  /** What the Service should have here. An IP that must be made anew first has to leave its frontend. */
  #desiredHere({ desired }: ServiceModel) {
    return desired?.loadBalancer === this.#loadBalancer && !desired.frontends.some(({ ip }) => ip?.recreate)
      ? desired
      : undefined;
  }

  /** Undefined if there is something to change, but not yet. */
  #nextEdit(model: ServiceModel, current: Current | undefined): Edit | "done" | undefined {
    const { security, pools } = this.#context;
    const desired = this.#desiredHere(model);
    const wanted = editOf(model, this.#loadBalancer, current, desired);
    const drop = { ...wanted.drop, frontends: this.#freed(wanted), pools: this.#freedPools(model, current) };
    const edit = { ...wanted, drop };
    if (isEmpty(edit)) return "done";

    if (!desired) {
      const mustGoFirst = model.desired?.frontends.some(
        ({ movingFrom, ip }) => movingFrom === this.#loadBalancer || ip?.recreate,
      );
      const replaced = model.mode === "release" || mustGoFirst === true || pools.hasArrived(model);
      // The security rules go first, while their address can still be found.
      return replaced && !security.unsettled.has(model.uid) ? this.#withoutLinks(edit) : undefined;
    }
    if (
      desired.frontends.some(
        ({ ip, movingFrom }) => movingFrom ?? (ip && !isUsable(this.#builder, model, ip)),
      )
    )
      return undefined;
    if (security.goesFirst.has(model.uid)) return undefined;
    if (model.settings.access.denyOthers && desired.frontends.some(({ address }) => address === undefined)) {
      // The deny rule needs the address, and must be there before any traffic is forwarded.
      return edit.frontends.length > 0
        ? this.#withoutLinks({ ...edit, rules: [], probes: [], drop: NO_DROPS })
        : undefined;
    }
    return this.#withoutLinks(edit);
  }

  /** Of the frontends that the Service leaves, those that may go now or with their last user in the same write. */
  #freed({ model, drop, rules }: Edit): string[] {
    const [builder, loadBalancer] = [this.#builder, this.#loadBalancer];
    return drop.frontends.filter((name) => {
      const frontend = loadBalancer.frontend(name);
      if (!frontend || this.#kept.frontends.has(name) || this.#accountsForDeny(model, frontend)) return false;
      const others = loadBalancer
        .rulesOn(name)
        .filter((rule) => namePrefixOf(rule.name) !== model.namePrefix);
      const link = privateLinkOn(builder, model, loadBalancer, frontend);
      // Its connections would not survive the frontend being made anew.
      if (link && this.#awaited.has(name)) return false;
      const stranger = others.find(
        (rule) => !this.#members.some((member) => member.model.namePrefix === namePrefixOf(rule.name)),
      );
      const keeper =
        stranger ?? loadBalancer.foreignRulesOn(name)[0] ?? (link && !link.ours ? link.resource : undefined);
      if (keeper)
        builder.warn(
          model.uid,
          "DeletingFrontendIPConfiguration",
          `Frontend ${frontend.name} is kept, because ${keeper.name} still uses it.`,
        );
      return !keeper && (others.length === 0 || (!link && drop.rules.length + rules.length > 0));
    });
  }

  /** Only its frontend shows whose a deny rule at a private address is. So the rules go, then that, then the frontend. */
  #accountsForDeny({ uid, namePrefix, desired }: ServiceModel, frontend: Frontend): boolean {
    const { network, security } = this.#context;
    const address = frontend.properties.subnet && network.addressOf(frontend);
    if (!address || !network.rulesAt.get(address)?.some(isDeny)) return false;
    if (desired?.frontends.some((next) => next.address === address)) return false;
    const forwards = this.#loadBalancer
      .rulesOn(frontend.name)
      .some(({ name }) => namePrefixOf(name) === namePrefix);
    return forwards || !this.#loadBalancer.confirmed || security.unsettled.has(uid);
  }

  /** A Local Service's own pools, once it has no use for them. */
  #freedPools(model: ServiceModel, current: Current | undefined): string[] {
    const loadBalancer = this.#loadBalancer;
    const used = new Set(current?.rules.flatMap(poolsOf));
    const leftover =
      hasSeveralLoadBalancers(this.#builder.config) &&
      (this.#builder.history.removeOrphans || model.mode === "release");
    return FAMILIES.map((family) => localPoolName(model.service, family)).filter((name) => {
      const pool = loadBalancer.pool(name);
      if (!pool || this.#kept.pools.has(name) || !(used.has(name) || leftover)) return false;
      return (
        !pool.properties.backendIPConfigurations?.length &&
        !loadBalancer.rules.some(
          (rule) => namePrefixOf(rule.name) !== model.namePrefix && poolsOf(rule).includes(name),
        ) &&
        !loadBalancer.foreignRules.some(({ properties }) => targetOf(properties.backendAddressPool) === name)
      );
    });
  }

  /** A frontend cannot go, or be replaced, while a Private Link service sits on it. */
  #withoutLinks(edit: Edit): Edit | undefined {
    const { model } = edit;
    const going = [...edit.drop.frontends, ...edit.frontends.map(({ name }) => name)].flatMap(
      (name) => this.#loadBalancer.frontend(name) ?? [],
    );
    const links = going.flatMap(
      (frontend) => privateLinkOn(this.#builder, model, this.#loadBalancer, frontend)?.resource ?? [],
    );
    for (const link of links) removeLink(this.#builder, model, link);
    return links.length === 0 ? edit : undefined;
  }

  /** Returns whether the load balancer is to be deleted. */
  #write(
    edits: readonly Edit[],
    requesters: readonly string[],
    tags: Readonly<Record<string, string>> | undefined,
    keptOut: ReadonlySet<string>,
  ): boolean {
    const [builder, loadBalancer] = [this.#builder, this.#loadBalancer];
    const { network, pools } = this.#context;
    const { id, current } = loadBalancer;
    const properties = applyEdits(loadBalancer, edits);
    // An IP that loses its frontend gets a new etag, which its next write needs.
    const detaches = edits.some(
      ({ drop, frontends }) =>
        drop.frontends.length > 0 || frontends.some(({ name }) => loadBalancer.frontend(name)),
    );
    const common = {
      kind: "load balancer",
      id,
      resource: id,
      etag: current?.etag,
      requesters,
      outdates: [network.scopes.loadBalancers, ...(detaches ? [network.scopes.ips] : [])],
    } as const;
    if (
      properties.frontendIPConfigurations?.length === 0 &&
      loadBalancer.frontends.length > 0 &&
      this.#isDisposable()
    ) {
      // Deleting it takes every node out of its pools, which is too dear to undo a moment later.
      // But a Service whose turn comes after this write, or after a repair, cannot be waited for.
      const isDue = (model: ServiceModel) => !keptOut.has(model.uid) && this.#isComing(model);
      const awaitsSuccessor = loadBalancer.confirmed && this.#context.models.some(isDue);
      if (awaitsSuccessor && !builder.hasWaited(`successor ${id}`, SUCCESSOR_MS)) return false;
      const blocker = pools.vacate(loadBalancer);
      if (blocker) for (const requester of requesters) builder.block(requester, blocker);
      else builder.write({ ...common, method: "DELETE" });
      return true;
    }
    const body = {
      ...(current ?? { ...placeOf(builder.config), sku: { name: "Standard" } }),
      tags,
      properties,
    };
    const createsPools = edits
      .flatMap((edit) => edit.pools)
      .map((name) => loadBalancer.idOf("backendAddressPools", name));
    const changes = new Map(edits.map(({ model, ...edit }) => [model.uid, JSON.stringify(edit)]));
    changes.set(UPKEEP, tagChanges(current?.tags, tags));
    builder.write({ ...common, method: "PUT", create: !current, body, createsPools, changes });
    return false;
  }

  #isDisposable(): boolean {
    const loadBalancer = this.#loadBalancer;
    const local = (name: string) =>
      this.#members.some(({ model }) =>
        FAMILIES.some((family) => same(name, localPoolName(model.service, family))),
      );
    const foreignMembers = loadBalancer.pools.some(
      (pool) => !this.#kept.pools.has(keyOf(pool.name)) && !local(pool.name) && hasMembers(pool),
    );
    const ours =
      this.#context.network.isOurs(loadBalancer) ||
      loadBalancer.frontends.every(({ name }) =>
        this.#context.network.namePrefixes.has(namePrefixOf(name) ?? ""),
      );
    return (
      ours && !loadBalancer.basic && !isPreconfigured(this.#builder.config, loadBalancer) && !foreignMembers
    );
  }

  #isComing(model: ServiceModel): boolean {
    const desired = this.#desiredHere(model);
    if (model.service.spec.intent !== "ensure" || this.#context.stuck.has(model.uid)) return false;
    // One that pins an address here may be waiting for this very write.
    if (model.blocker)
      return (
        model.blocker.state === "waiting" &&
        model.settings.internal === this.#loadBalancer.internal &&
        !this.#members.some((member) => member.model === model)
      );
    return desired?.frontends.every(({ movingFrom }) => !movingFrom) ?? false;
  }
}
