// Load balancers: which Services' edits are due, and whether the result is a write or a deletion.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES } from "../../../../shared/cidr.ts";
import { baseOf, clusterPoolName, localPoolName } from "../../model/names.ts";
import { stateOf, type Frontend } from "../../model/resources.ts";
import { withClusterTags } from "../../model/tags.ts";
import { applyEdits, editOf, isEmpty, NO_DROPS, type Edit } from "./load-balancer-edits.ts";
import { poolsOf, targetOf, type Balancer } from "../../model/load-balancer.ts";
import { isMovingOnNodePorts, type Claim, type Holding } from "../desired/service.ts";
import { isUsable } from "./public-ips.ts";
import { waitingFor, type Pass } from "../builder.ts";
import { hasSeveralBalancers, isConfiguredName } from "../desired/placement.ts";
import { hasMembers } from "../../model/backend-pool.ts";
import { isPreconfigured, type Pools } from "./backend-pools.ts";
import { linkOn, removeLink } from "./private-links.ts";
import type { SecurityState } from "./security-group.ts";
import type { Site } from "../current/network.ts";
import { UPKEEP } from "../types.ts";
import { placeOf } from "../current/zones.ts";

interface Context {
  readonly pass: Pass;
  readonly site: Site;
  readonly claims: readonly Claim[];
  readonly pools: Pools;
  readonly security: SecurityState;
}

/** Returns the Services that are not done with the load balancers. */
export function planBalancers(context: Context): Set<string> {
  const { site, claims } = context;
  const balancers = new Set([...site.existing, ...claims.flatMap(({ target }) => target?.balancer ?? [])]);
  return new Set([...balancers].flatMap((balancer) => new BalancerPlan(context, balancer).run()));
}

class BalancerPlan {
  readonly #context: Context;
  readonly #pass: Pass;
  readonly #balancer: Balancer;
  readonly #members: readonly { claim: Claim; holding: Holding | undefined }[];
  /** Lower-case names of the frontends that some Service goes on using, and of the pools that one wants. */
  readonly #kept = { frontends: new Set<string>(), pools: new Set<string>() };
  /** Frontends that a Service wants to join. It may never come, and nobody would then remove them. */
  readonly #awaited = new Set<string>();
  readonly #unfinished = new Set<string>();

  constructor(context: Context, balancer: Balancer) {
    this.#context = context;
    this.#pass = context.pass;
    this.#balancer = balancer;
    this.#members = context.claims
      .map((claim) => ({ claim, holding: claim.holdings.find((item) => item.balancer === balancer) }))
      .filter(({ claim, holding }) => holding ?? claim.target?.balancer === balancer);
    for (const family of FAMILIES)
      this.#kept.pools.add(keyOf(clusterPoolName(this.#pass.clusterName, family)));
    for (const { claim, holding } of this.#members) {
      const target = this.#targetOf(claim);
      const frozen = claim.mode === "frozen";
      for (const { name } of (frozen ? holding?.frontends : target?.fronts) ?? []) {
        const frontend = balancer.frontend(name);
        if (!frontend || this.#isUsing(claim, frontend)) this.#kept.frontends.add(keyOf(name));
        else if (!frozen) this.#awaited.add(keyOf(name));
      }
      for (const { name } of target?.pools ?? []) this.#kept.pools.add(keyOf(name));
    }
  }

  run(): string[] {
    const [pass, balancer] = [this.#pass, this.#balancer];
    const active = this.#members.filter(({ claim }) => claim.mode !== "frozen");
    const edits: Edit[] = [];
    for (const { claim, holding } of active) {
      if (!pass.attempt(claim.uid, () => edits.push(...[this.#dueEdit(claim, holding) ?? []].flat())))
        this.#unfinished.add(claim.uid);
    }
    const parties = new Set(edits.map(({ claim }) => claim.uid));
    const tags =
      active.some(({ claim }) => this.#isOn(claim)) && !balancer.basic
        ? withClusterTags(pass.config, balancer.current?.tags)
        : balancer.current?.tags;
    if (balancer.current && tags !== balancer.current.tags) parties.add(UPKEEP);
    const doubtful = this.#inDoubt();
    for (const party of doubtful) parties.add(party);

    const admitted = pass.request("load balancer", balancer.id, parties);
    for (const uid of this.#unfinished) pass.stop(uid, waitingFor("load balancer", balancer.id));
    if (!pass.busy(balancer.current, this.#context.site.scopes.balancers) && admitted.size > 0) {
      // A failed write stays in the resource. What may have caused it is taken out again, so that others get through.
      const withdrawn = active
        .filter(
          ({ claim }) =>
            doubtful.includes(claim.uid) && !admitted.has(claim.uid) && claim.service.ingress.length === 0,
        )
        .map(({ claim, holding }) => editOf(claim, balancer, holding, undefined))
        .map((edit) => ({
          ...edit,
          drop: {
            ...edit.drop,
            frontends: edit.drop.frontends.filter(
              (name) => baseOf(name) === edit.claim.base && !balancer.otherUserOf(name, edit.claim.base),
            ),
          },
        }));
      const chosen = [...withdrawn, ...edits.filter(({ claim }) => admitted.has(claim.uid))];
      this.#write(
        chosen,
        [...admitted],
        admitted.has(UPKEEP) || !balancer.current ? tags : balancer.current.tags,
        parties.difference(admitted),
      );
    }
    return [...parties, ...this.#unfinished];
  }

  /** To pin a frontend's address is not yet to use it. */
  #isUsing({ base, service }: Claim, frontend: Frontend): boolean {
    const address = this.#context.site.addressOf(frontend);
    const named = [frontend, ...this.#balancer.rulesOn(frontend.name)].some(
      ({ name }) => baseOf(name) === base,
    );
    return named || service.ingress.some(({ ip }) => ip === address);
  }

  /** Whether the Service is on this load balancer, rather than pointing at an address on someone else's. */
  #isOn(claim: Claim): boolean {
    const { frontends, rules } = this.#balancer.namedFor(claim.base);
    return claim.target?.balancer === this.#balancer || frontends.length + rules.length > 0;
  }

  /** What the Service should have here. An IP that must be made anew first has to leave its frontend. */
  #targetOf({ target }: Claim) {
    return target?.balancer === this.#balancer && !target.fronts.some(({ ip }) => ip?.recreate)
      ? target
      : undefined;
  }

  #dueEdit(claim: Claim, holding: Holding | undefined): Edit | undefined {
    const { security, pools } = this.#context;
    const target = this.#targetOf(claim);
    const wanted = editOf(claim, this.#balancer, holding, target);
    const drop = { ...wanted.drop, frontends: this.#freed(wanted), pools: this.#freedPools(claim, holding) };
    const edit = { ...wanted, drop };
    if (isEmpty(edit)) return undefined;
    this.#unfinished.add(claim.uid);

    if (!target) {
      const mustGoFirst = claim.target?.fronts.some(
        ({ movingFrom, ip }) => movingFrom === this.#balancer || ip?.recreate,
      );
      const replaced = claim.mode === "release" || mustGoFirst === true || pools.hasArrived(claim);
      // The security rules go first, while their address can still be found.
      return replaced && !security.unsettled.has(claim.uid) ? this.#withoutLinks(edit) : undefined;
    }
    if (target.fronts.some(({ ip, movingFrom }) => movingFrom ?? (ip && !isUsable(this.#pass, claim, ip))))
      return undefined;
    if (security.exposed.has(claim.uid)) return undefined;
    if (claim.settings.access.denyOthers && target.fronts.some(({ address }) => address === undefined)) {
      // The deny rule needs the address, and must be there before any traffic is forwarded.
      return edit.frontends.length > 0
        ? this.#withoutLinks({ ...edit, rules: [], probes: [], drop: NO_DROPS })
        : undefined;
    }
    return this.#withoutLinks(edit);
  }

  /** Of the frontends that the Service leaves, those that may go now or with their last user in the same write. */
  #freed({ claim, drop, rules }: Edit): string[] {
    const [pass, balancer] = [this.#pass, this.#balancer];
    return drop.frontends.filter((name) => {
      const frontend = balancer.frontend(name);
      if (!frontend || this.#kept.frontends.has(name)) return false;
      const others = balancer.rulesOn(name).filter((rule) => baseOf(rule.name) !== claim.base);
      const link = linkOn(pass, claim, balancer, frontend);
      // Its connections would not survive the frontend being made anew.
      if (link && this.#awaited.has(name)) return false;
      const stranger = others.find(
        (rule) => !this.#members.some((member) => member.claim.base === baseOf(rule.name)),
      );
      const keeper =
        stranger ?? balancer.foreignRulesOn(name)[0] ?? (link && !link.ours ? link.resource : undefined);
      if (keeper)
        pass.warn(
          claim.uid,
          "DeletingFrontendIPConfiguration",
          `Frontend ${frontend.name} is kept, because ${keeper.name} still uses it.`,
        );
      return !keeper && (others.length === 0 || (!link && drop.rules.length + rules.length > 0));
    });
  }

  /** A Local Service's own pools, once it has no use for them. */
  #freedPools(claim: Claim, holding: Holding | undefined): string[] {
    const balancer = this.#balancer;
    const used = new Set(holding?.rules.flatMap(poolsOf));
    const leftover =
      hasSeveralBalancers(this.#pass.config) && (this.#pass.history.tidy || claim.mode === "release");
    return FAMILIES.map((family) => localPoolName(claim.service, family)).filter((name) => {
      const pool = balancer.pool(name);
      if (!pool || this.#kept.pools.has(name) || !(used.has(name) || leftover)) return false;
      return (
        !pool.properties.backendIPConfigurations?.length &&
        !balancer.rules.some((rule) => baseOf(rule.name) !== claim.base && poolsOf(rule).includes(name)) &&
        !balancer.foreignRules.some(({ properties }) => targetOf(properties.backendAddressPool) === name)
      );
    });
  }

  /** A frontend cannot go, or be replaced, while a Private Link service sits on it. */
  #withoutLinks(edit: Edit): Edit | undefined {
    const { claim } = edit;
    const going = [...edit.drop.frontends, ...edit.frontends.map(({ name }) => name)].flatMap(
      (name) => this.#balancer.frontend(name) ?? [],
    );
    const links = going.flatMap(
      (frontend) => linkOn(this.#pass, claim, this.#balancer, frontend)?.resource ?? [],
    );
    for (const link of links) removeLink(this.#pass, claim, link);
    return links.length === 0 ? edit : undefined;
  }

  /** With an operation failed or still running, what Azure shows is not yet so. Returns who needs it written again. */
  #inDoubt(): string[] {
    const [pass, balancer] = [this.#pass, this.#balancer];
    if (!balancer.current || balancer.confirmed) return [];
    const ours = [...this.#kept.pools].some((name) => balancer.pool(name));
    const configured = isConfiguredName(pass.config, pass.clusterName, balancer.name);
    const concerned = this.#context.claims.filter(
      (claim) =>
        claim.mode !== "frozen" &&
        (this.#isOn(claim) ||
          (configured && isMovingOnNodePorts(claim)) ||
          // Whatever it asks for now, the failed write may be the one that took it off.
          (ours && claim.mode === "release")),
    );
    for (const { uid } of concerned) this.#unfinished.add(uid);
    if (concerned.length === 0 || stateOf(balancer.current) !== "failed") return [];
    const unconfirmed = concerned.filter(
      ({ uid, mode, service, holdings }) =>
        mode === "release" ||
        (service.ingress.length === 0 && holdings.length > 0) ||
        pass.history.failure(keyOf(balancer.id), uid),
    );
    return [...unconfirmed.map(({ uid }) => uid), UPKEEP];
  }

  #write(
    edits: readonly Edit[],
    parties: readonly string[],
    tags: Readonly<Record<string, string>> | undefined,
    keptOut: ReadonlySet<string>,
  ): void {
    const [pass, balancer] = [this.#pass, this.#balancer];
    const { site, pools } = this.#context;
    const { id, current } = balancer;
    const properties = applyEdits(balancer, edits);
    const common = {
      kind: "load balancer",
      id,
      resource: id,
      etag: current?.etag,
      parties,
      outdates: [site.scopes.balancers, site.scopes.ips],
    } as const;
    if (
      properties.frontendIPConfigurations?.length === 0 &&
      balancer.frontends.length > 0 &&
      this.#isDisposable()
    ) {
      // Deleting it takes every node out of its pools, which is too dear to undo a moment later.
      // But a Service whose turn comes after this write, or after a repair, cannot be waited for.
      const isDue = (claim: Claim) => !keptOut.has(claim.uid) && this.#isComing(claim);
      if (balancer.confirmed && this.#context.claims.some(isDue)) return;
      const stop = pools.vacate(balancer);
      if (stop) for (const party of parties) pass.stop(party, stop);
      else pass.writes.push({ ...common, method: "DELETE" });
      return;
    }
    const body = { ...(current ?? { ...placeOf(pass.config), sku: { name: "Standard" } }), tags, properties };
    const createsPools = edits
      .flatMap((edit) => edit.pools)
      .map((name) => balancer.idOf("backendAddressPools", name));
    pass.writes.push({ ...common, method: "PUT", create: !current, body, createsPools });
  }

  #isDisposable(): boolean {
    const balancer = this.#balancer;
    const local = (name: string) =>
      this.#members.some(({ claim }) =>
        FAMILIES.some((family) => same(name, localPoolName(claim.service, family))),
      );
    const foreignMembers = balancer.pools.some(
      (pool) => !this.#kept.pools.has(keyOf(pool.name)) && !local(pool.name) && hasMembers(pool),
    );
    return !balancer.basic && !isPreconfigured(this.#pass.config, balancer) && !foreignMembers;
  }

  #isComing(claim: Claim): boolean {
    const target = this.#targetOf(claim);
    if (claim.service.spec.intent !== "ensure" || this.#pass.stops.get(claim.uid)?.state !== "waiting")
      return false;
    if (claim.mode === "frozen")
      return claim.settings.internal === this.#balancer.internal && !this.#isOn(claim);
    return target?.fronts.every(({ movingFrom }) => !movingFrom) ?? false;
  }
}
