// What one Service wants changed on one load balancer, and the load balancer with such changes made.
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES } from "../../../../shared/cidr.ts";
import { localPoolName, namePrefixOf, SHARED_PROBE } from "../../model/names.ts";
import type { Child, Frontend, LoadBalancerResource, Probe, Rule } from "../../model/resources.ts";
import { poolsOf, targetOf, type LoadBalancer } from "../../model/load-balancer.ts";
import { Reuse } from "../../model/reuse.ts";
import { portKey } from "../../model/security-rules.ts";
import type { ServiceModel, Current, Desired } from "../desired/service.ts";
import { sameProbe, sameRule } from "../desired/rules.ts";
import { portsOfService } from "../desired/allowed-traffic.ts";

export interface Edit {
  readonly model: ServiceModel;
  readonly frontends: readonly Frontend[];
  readonly rules: readonly Rule[];
  readonly probes: readonly Probe[];
  readonly pools: readonly string[];
  /** Lower-case names. Frontends and pools go only if nothing refers to them afterwards. */
  readonly drop: Readonly<Record<"frontends" | "rules" | "probes" | "pools", readonly string[]>>;
}

export const NO_DROPS: Edit["drop"] = { frontends: [], rules: [], probes: [], pools: [] };

const namesOf = (items: readonly { name: string }[] = []): string[] => items.map(({ name }) => keyOf(name));

const known = new Reuse<Omit<Edit, "model" | "frontends">>();

/** `desired` is what the Service should have here; without it, all that it holds goes. */
export function editOf(
  model: ServiceModel,
  loadBalancer: LoadBalancer,
  current: Current | undefined,
  desired: Desired | undefined,
): Edit {
  const inputs = [
    loadBalancer,
    desired?.rules,
    desired?.probes,
    desired?.pools,
    ...namesOf(desired?.frontends),
  ];
  return {
    model,
    frontends: desired?.frontends.flatMap(({ missing }) => missing ?? []) ?? [],
    ...known.get(current ?? model.currents, inputs, () => differences(loadBalancer, current, desired)),
  };
}

function differences(loadBalancer: LoadBalancer, current: Current | undefined, desired: Desired | undefined) {
  const lacking = <T extends { name: string }>(
    wanted: readonly T[] = [],
    present: readonly T[],
    equal: (a: T, b: T) => boolean,
  ) => {
    const byName = new Map(present.map((item) => [keyOf(item.name), item]));
    return wanted.filter((item) => {
      const actual = byName.get(keyOf(item.name));
      return !actual || !equal(actual, item);
    });
  };
  const surplus = (present: readonly { name: string }[] = [], wanted: readonly { name: string }[] = []) => [
    ...new Set(namesOf(present)).difference(new Set(namesOf(wanted))),
  ];
  return {
    rules: lacking(desired?.rules, current?.rules ?? [], sameRule),
    probes: lacking(
      desired?.probes,
      [current?.probes ?? [], loadBalancer.probe(SHARED_PROBE) ?? []].flat(),
      sameProbe,
    ),
    pools: desired?.pools.map(({ name }) => name).filter((name) => !loadBalancer.pool(name)) ?? [],
    drop: {
      // A frontend that is not named after a Service is someone else's, even if only our rules use it.
      frontends: surplus(
        current?.frontends.filter(({ name }) => namePrefixOf(name)),
        desired?.frontends,
      ),
      rules: surplus(current?.rules, desired?.rules),
      probes: surplus(current?.probes, desired?.probes),
      pools: [],
    },
  };
}

/** Whether a Service has a frontend, rule or probe that it did not have just so in `before`. */
export function hasGrown(loadBalancer: LoadBalancer, before: LoadBalancer, namePrefix: string): boolean {
  const partsOf = (version: LoadBalancer) =>
    Object.values(version.namedFor(namePrefix))
      .flat()
      .map(({ name, properties }: Child<object>) =>
        keyOf(
          JSON.stringify([
            name,
            { ...properties, provisioningState: undefined, loadBalancingRules: undefined },
          ]),
        ),
      );
  return !new Set(partsOf(loadBalancer)).isSubsetOf(new Set(partsOf(before)));
}

/** Takes back what a Service has added or changed since `before`. What it has given up stays away. */
export function undoOf(model: ServiceModel, loadBalancer: LoadBalancer, before: LoadBalancer): Edit {
  const [now, then] = [loadBalancer.namedFor(model.namePrefix), before.namedFor(model.namePrefix)];
  const frontends = then.frontends.filter(({ name, properties }) => {
    const present = loadBalancer.frontend(name)?.properties;
    return (
      present &&
      (targetOf(present.publicIPAddress) !== targetOf(properties.publicIPAddress) ||
        present.privateIPAddress !== properties.privateIPAddress)
    );
  });
  const rules = then.rules.flatMap((old) => {
    const present = now.rules.find(({ name }) => keyOf(name) === keyOf(old.name));
    return present ? restored(model, loadBalancer, old, present) : [];
  });
  const probes = then.probes.filter(({ name }) => namesOf(now.probes).includes(keyOf(name)));
  const surplus = (present: readonly { name: string }[], kept: readonly { name: string }[]) =>
    namesOf(present).filter((name) => !namesOf(kept).includes(name));
  return {
    model,
    frontends,
    rules,
    probes: probes.map((probe) => ({
      ...probe,
      properties: { requestPath: undefined, ...probe.properties },
    })),
    pools: [],
    drop: {
      frontends: surplus(now.frontends, then.frontends).filter(
        (name) => loadBalancer.foreignRulesOn(name).length === 0,
      ),
      rules: surplus(now.rules, rules),
      probes: surplus(now.probes, probes),
      // Without its rules, nothing would lead back to a pool of its own.
      pools: now.rules
        .flatMap(poolsOf)
        .filter((name) => FAMILIES.some((family) => name === localPoolName(model.service, family))),
    },
  };
}

/** A rule that served goes on doing so. Where it cannot be as it was, it stays as it is. */
function restored(model: ServiceModel, loadBalancer: LoadBalancer, old: Rule, present: Rule): Rule {
  const { protocol, backendPort = 0, enableFloatingIP, frontendIPConfiguration, probe } = old.properties;
  const now = present.properties;
  // A node port that the Service has given up may be another's by now.
  const hasPort =
    enableFloatingIP === true ||
    backendPort === 0 ||
    portsOfService(model).nodes.declared.has(portKey(protocol, backendPort));
  const properties = {
    ...old.properties,
    // A probe is replaced when the traffic policy changes, and the nodes no longer answer the old one.
    probe: probe && !loadBalancer.probe(targetOf(probe)) ? now.probe : probe,
    ...(!hasPort && { backendPort: now.backendPort, enableFloatingIP: now.enableFloatingIP }),
    ...(!loadBalancer.frontend(targetOf(frontendIPConfiguration)) && {
      frontendIPConfiguration: now.frontendIPConfiguration,
    }),
    ...(!poolsOf(old).every((name) => loadBalancer.pool(name)) && {
      backendAddressPool: now.backendAddressPool,
      backendAddressPools: now.backendAddressPools,
    }),
  };
  return { ...old, properties };
}

export function isEmpty({ frontends, rules, probes, pools, drop }: Edit): boolean {
  return [frontends, rules, probes, pools, ...Object.values(drop)].every((list) => list.length === 0);
}

function merge<T extends { name: string }>(
  present: readonly T[],
  put: readonly T[],
  combine: (old: T, wanted: T) => T,
): Map<string, T> {
  const result = new Map(present.map((item) => [keyOf(item.name), item]));
  for (const item of put) {
    const old = result.get(keyOf(item.name));
    result.set(keyOf(item.name), old ? combine(old, item) : item);
  }
  return result;
}

const overlay = <P, T extends Child<P>>(old: T, wanted: T): T => ({
  ...old,
  properties: { ...old.properties, ...wanted.properties },
});

/** A PUT replaces every list, so all that the edits do not name is carried over. */
export function applyEdits(
  loadBalancer: LoadBalancer,
  edits: readonly Edit[],
): LoadBalancerResource["properties"] {
  const all = <T>(pick: (edit: Edit) => readonly T[]) => edits.flatMap(pick);
  const rules = merge(
    loadBalancer.rules,
    all((edit) => edit.rules),
    overlay,
  );
  const probes = merge(
    loadBalancer.probes,
    all((edit) => edit.probes),
    overlay,
  );
  const frontends = merge(
    loadBalancer.frontends,
    all((edit) => edit.frontends),
    (_, wanted) => wanted,
  );
  const pools = merge(
    loadBalancer.pools,
    all((edit) => edit.pools).map((name) => ({ name, properties: {} })),
    (old) => old,
  );
  for (const name of all(({ drop }) => drop.rules)) rules.delete(name);

  const left = [...rules.values()];
  const usedProbes = new Set(left.map(({ properties }) => targetOf(properties.probe)));
  const usedFrontends = new Set(left.map(({ properties }) => targetOf(properties.frontendIPConfiguration)));
  const usedPools = new Set(left.flatMap(poolsOf));
  const sharedWasUsed = loadBalancer.rules.some(
    ({ properties }) => targetOf(properties.probe) === SHARED_PROBE,
  );
  for (const name of [...all(({ drop }) => drop.probes), ...(sharedWasUsed ? [SHARED_PROBE] : [])]) {
    if (!usedProbes.has(name)) probes.delete(name);
  }
  for (const name of all(({ drop }) => drop.frontends)) if (!usedFrontends.has(name)) frontends.delete(name);
  for (const name of all(({ drop }) => drop.pools)) if (!usedPools.has(name)) pools.delete(name);

  return {
    ...loadBalancer.current?.properties,
    // A subnet is returned with its own properties, and sending those back would write to the subnet.
    frontendIPConfigurations: Array.from(frontends.values(), (frontend) => {
      const { subnet } = frontend.properties;
      return subnet
        ? { ...frontend, properties: { ...frontend.properties, subnet: { id: subnet.id } } }
        : frontend;
    }),
    loadBalancingRules: left,
    probes: [...probes.values()],
    backendAddressPools: [...pools.values()],
  };
}
