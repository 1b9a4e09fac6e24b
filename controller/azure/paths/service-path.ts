// A Service's path through Azure: what the planner wants at each step, beside what is there.
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import { canonicalAddress, familyOf, type Family } from "../../../shared/cidr.ts";
import { plural } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import type { Service } from "../../cluster/service.ts";
import { NOT_YET_WRITTEN, type PathStep } from "../../cloud/inspector.ts";
import { describeNoBackends } from "../../cloud/no-backends.ts";
import { poolsOf, targetOf, type LoadBalancer } from "../model/load-balancer.ts";
import type { ServiceModel } from "../plan/desired/service.ts";
import { addressOfNode } from "../plan/desired/nodes.ts";
import type { WorkedPlan } from "../plan/plan.ts";
import { addressMembers, attachedMembers, hasMembers } from "../model/backend-pool.ts";
import { sameProbe, sameRule } from "../plan/desired/rules.ts";
import { securityProtocol } from "../model/security-rules.ts";
import { stateOf, type Frontend, type Rule } from "../model/resources.ts";
import { ruleSpecsOf } from "../plan/desired/allowed-traffic.ts";
import {
  describeFrontend,
  describeProbe,
  describeRule,
  differences,
  hideStandIns,
} from "../model/wording.ts";
import { probeBlock, securityLinks } from "./security-steps.ts";

type PoolView = ReturnType<WorkedPlan["pools"]["describe"]>[number];

/** One load balancer, now and once the controller is done. */
interface Sides {
  readonly actual: LoadBalancer;
  readonly wanted: LoadBalancer;
}

/** A step that is broken unless `actual` is as `wanted`. */
function step(
  label: string,
  wanted: string,
  actual: string | undefined,
  children: readonly PathStep[] = [],
): PathStep {
  const link = { label, wanted: hideStandIns(wanted), actual, children };
  return same(wanted, actual)
    ? { ...link, actual: link.wanted, state: "ok" }
    : { ...link, state: "broken", remedy: NOT_YET_WRITTEN };
}

export class ServicePaths {
  readonly #actual: WorkedPlan;
  readonly #wanted: WorkedPlan;
  readonly #nodes: readonly Node[];
  readonly #shown: readonly Node[];
  readonly #pools: {
    readonly actual: ReadonlyMap<string, PoolView>;
    readonly wanted: ReadonlyMap<string, PoolView>;
  };

  readonly #sampled: number;
  readonly #models: ReadonlyMap<string, ServiceModel>;

  /** Each pool is followed as far as the nodes in `shown`, and the security rules are tried at `sampled` of its members. */
  constructor(
    { actual, wanted }: { actual: WorkedPlan; wanted: WorkedPlan },
    nodes: readonly Node[],
    { shown = nodes, sampled = Infinity }: { shown?: readonly Node[]; sampled?: number } = {},
  ) {
    const index = ({ pools }: WorkedPlan) =>
      new Map(pools.describe().map((view) => [keyOf(view.pool.id), view]));
    this.#actual = actual;
    this.#wanted = wanted;
    this.#nodes = nodes;
    this.#shown = shown;
    this.#sampled = sampled;
    this.#models = new Map(wanted.models.map((model) => [model.uid, model]));
    this.#pools = { actual: index(actual), wanted: index(wanted) };
  }

  of(service: Service): PathStep {
    const label = `Service ${service.key}`;
    const model = this.#models.get(service.uid);
    const [now, end] = [this.#actual, this.#wanted].map(({ verdicts }) => verdicts.get(service.uid));
    if (!model || !now || !end) return { label, state: "note", actual: "is not known to the planner" };
    if (service.spec.intent === "release") {
      const actual = `is being removed${"message" in now ? `; ${now.state}: ${now.message}` : ""}`;
      return { label, state: end.state === "failed" ? "broken" : "note", actual };
    }
    const blocker = end.state === "held" || end.state === "failed" ? end.message : undefined;
    const remarks: PathStep[] = [
      ...(blocker
        ? [{ label: end.state === "held" ? "Held" : "Failed", state: "broken" as const, actual: blocker }]
        : []),
      ...end.notices
        .filter(({ message }) => !blocker?.includes(message))
        .map(({ reason, message }) => ({ label: reason, state: "note" as const, actual: message })),
    ];
    const listed = new Set<string>();
    const frontends = model.currents.flatMap(({ loadBalancer, frontends }) =>
      frontends.map((frontend) =>
        this.#address(
          model,
          { wanted: loadBalancer, actual: this.#actual.network.loadBalancer(loadBalancer.name) },
          frontend,
          listed,
        ),
      ),
    );
    const actual = now.state === "waiting" ? `waiting for ${now.message}` : undefined;
    return { label, state: actual ? "note" : "ok", actual, children: [...remarks, ...frontends] };
  }

  #address(model: ServiceModel, sides: Sides, frontend: Frontend, listed: Set<string>): PathStep {
    const { network } = this.#actual;
    const address = this.#wanted.network.addressOf(frontend) ?? "an address";
    const family = familyOf(address) ?? "IPv4";
    const published = model.service.ingress.flatMap(({ ip = "" }) =>
      familyOf(ip) === family ? canonicalAddress(ip) : [],
    );
    const rules = sides.wanted
      .namedFor(model.namePrefix)
      .rules.filter(({ properties }) => targetOf(properties.frontendIPConfiguration) === keyOf(frontend.name))
      .map((rule) => this.#rule(model, sides, rule, { address, family }, listed));
    const present = sides.actual.frontend(frontend.name);
    const ip = present?.properties.publicIPAddress && network.ip(present.properties.publicIPAddress.id);
    const failed = [ip, sides.actual.current].flatMap((resource): PathStep[] =>
      resource && stateOf(resource) === "failed"
        ? [step(`State of ${resource.name}`, "Succeeded", "Failed")]
        : [],
    );
    const desiredFrontend = step(
      `Frontend ${frontend.name} on load balancer ${sides.wanted.name}`,
      describeFrontend(frontend),
      present && describeFrontend(present),
      [...failed, ...rules],
    );
    return step("Address", address, published.includes(address) ? address : published[0], [desiredFrontend]);
  }

  #rule(
    model: ServiceModel,
    sides: Sides,
    rule: Rule,
    desiredFrontend: { address: string; family: Family },
    listed: Set<string>,
  ): PathStep {
    const { settings } = model;
    const group = this.#actual.network.securityGroup;
    const poolName = poolsOf(rule)[0] ?? "";
    const poolKey = keyOf(sides.wanted.idOf("backendAddressPools", poolName));
    const nodeAddresses = (this.#pools.wanted.get(poolKey)?.members ?? [])
      .slice(0, this.#sampled)
      .flatMap((node) => addressOfNode(node, desiredFrontend.family) ?? []);

    const [probe, wantedProbe] = [sides.actual, sides.wanted].map((side) =>
      side.probe(targetOf(rule.properties.probe)),
    );
    const probeLink: PathStep = wantedProbe
      ? step(
          `Probe ${wantedProbe.name}`,
          describeProbe(wantedProbe),
          probe &&
            describeProbe(probe) + (sameProbe(probe, wantedProbe) ? "" : changesIn(probe, wantedProbe)),
          group ? probeBlock(group, { destinations: nodeAddresses, port: wantedProbe.properties.port }) : [],
        )
      : {
          label: "Probe",
          state: "note",
          actual: "none, so every node in the pool gets traffic, healthy or not",
        };

    const { protocol, frontendPort } = rule.properties;
    const ports = settings.ports.filter(
      (port) =>
        frontendPort === 0 ||
        (port.port === frontendPort &&
          (same(port.protocol, protocol) || (port.protocol === "SCTP" && same(protocol, "All")))),
    );
    const ruleSpecs = ruleSpecsOf(settings, desiredFrontend.family);
    const destinations = settings.floatingIp ? [desiredFrontend.address] : nodeAddresses;
    // A Service that cannot be planned, or is held while closed, has no settings to measure its security rules by.
    const heldClosed = settings.held.sources && !ruleSpecs.some(({ allow }) => allow);
    const security =
      group && model.mode === "ensure" && !heldClosed
        ? ports.flatMap((port) => {
            const traffic = {
              destinations,
              protocol: securityProtocol(port.protocol),
              port: settings.floatingIp ? port.port : port.nodePort,
            };
            return securityLinks(group, ruleSpecs, traffic, settings.internal);
          })
        : [];

    const pool = this.#pool(sides, poolName, poolKey, listed.has(poolKey));
    listed.add(poolKey);
    const present = sides.actual.namedFor(model.namePrefix).rules.find(({ name }) => same(name, rule.name));
    const actual =
      present &&
      describeRule(present) + (present === rule || sameRule(present, rule) ? "" : changesIn(present, rule));
    const shown = security.map((link) => ({ ...link, wanted: link.wanted && hideStandIns(link.wanted) }));
    return step(`Rule ${rule.name}`, describeRule(rule), actual, [probeLink, ...shown, pool]);
  }

  #pool(sides: Sides, name: string, key: string, repeated: boolean): PathStep {
    const current = sides.actual.pool(name);
    const [now, end] = [this.#pools.actual.get(key), this.#pools.wanted.get(key)];
    const label = `Backend pool ${sides.wanted.pool(name)?.name ?? name}`;
    // A machine shows that it has joined before the load balancer's list does.
    if (this.#shown.length === 0 && (hasMembers(current) || now?.members?.length))
      return { label, state: "ok" };
    const count = Math.max(addressMembers(current).length, attachedMembers(current).size);
    const [present, coming] = [new Set(now?.members), new Set(end?.members)];
    const drained = new Set(
      addressMembers(current).flatMap(({ properties }) =>
        same(properties.adminState, "Down") ? (properties.ipAddress ?? []) : [],
      ),
    );
    const hopeless = !hasMembers(sides.wanted.pool(name));

    const nodeLink = (node: Node): PathStep => {
      const subject = `Node ${node.name}`;
      const exclusions = end?.exclusions(node) ?? [];
      const reasons = exclusions.map(({ reason }) => reason).join(" and ");
      if (present.has(node)) {
        const address = addressOfNode(node, end?.pool.family ?? "IPv4") ?? "in the pool";
        const doubt = drained.has(address)
          ? "is drained (adminState Down)"
          : !node.ready
            ? "is not Ready, so its probe may fail"
            : reasons;
        return {
          label: subject,
          state: doubt ? "note" : "ok",
          actual: doubt ? `${address}, but ${doubt}` : address,
        };
      }
      if (coming.has(node) || !reasons) return step(subject, "in the pool", "not in the pool");
      const remedies = exclusions.map(({ remedy }) => remedy?.replaceAll("NODE", node.name));
      const remedy =
        !hopeless && remedies.every(Boolean) ? `To use it, ${remedies.join(" and ")}` : undefined;
      return {
        label: subject,
        state: hopeless ? "broken" : "note",
        actual: `left out: it ${reasons}`,
        remedy,
      };
    };
    const children = repeated ? [] : this.#shown.map(nodeLink);
    if (count > 0)
      return {
        label,
        state: "ok",
        actual: plural(count, "member") + (repeated ? ", as above" : ""),
        children,
      };
    const excluded = this.#nodes.map((node) => ({
      node: node.name,
      exclusions: end?.exclusions(node) ?? [],
    }));
    const remedy = hopeless ? describeNoBackends(excluded) : NOT_YET_WRITTEN;
    return {
      label,
      state: "broken",
      wanted: "at least one node",
      actual: current && "empty",
      remedy: repeated ? undefined : remedy,
      children,
    };
  }
}

function changesIn(actual: { properties: unknown }, wanted: { properties: unknown }): string {
  return ` (to change: ${differences(actual.properties, wanted.properties).join("; ")})`;
}
