import { keyOf, nameOf, same } from "../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../shared/cidr.ts";
import { namePrefixOf, isInternalName } from "./names.ts";
import { Reuse } from "./reuse.ts";
import {
  stateOf,
  type BackendPool,
  type ForeignRule,
  type Frontend,
  type LoadBalancerResource,
  type Probe,
  type Rule,
} from "./resources.ts";

type Part = "frontendIPConfigurations" | "backendAddressPools" | "probes";

/** The lower-case name of what a reference points at. */
export const targetOf = (ref: { id: string } | undefined): string => keyOf(nameOf(ref?.id ?? ""));

export const poolsOf = ({
  properties,
}: {
  properties: Pick<Rule["properties"], "backendAddressPool" | "backendAddressPools">;
}): string[] =>
  [properties.backendAddressPool ?? [], properties.backendAddressPools ?? []].flat().map(targetOf);

/** A load balancer, existing or not, indexed so that a lookup costs the same however many Services it has. */
export class LoadBalancer {
  readonly id: string;
  readonly name: string;
  readonly internal: boolean;
  readonly current: LoadBalancerResource | undefined;
  readonly confirmed: boolean;
  readonly frontends: readonly Frontend[];
  readonly rules: readonly Rule[];
  readonly probes: readonly Probe[];
  readonly pools: readonly BackendPool[];
  readonly foreignRules: readonly ForeignRule[];
  readonly #frontendsByName: ReadonlyMap<string, Frontend>;
  readonly #frontendsByAddress: ReadonlyMap<string, Frontend>;
  readonly #poolsByName: ReadonlyMap<string, BackendPool>;
  readonly #rulesByFrontend: ReadonlyMap<string, Rule[]>;
  readonly #frontendsByOwner: ReadonlyMap<string | undefined, Frontend[]>;
  readonly #rulesByOwner: ReadonlyMap<string | undefined, Rule[]>;
  readonly #probesByOwner: ReadonlyMap<string | undefined, Probe[]>;

  constructor(id: string, current?: LoadBalancerResource) {
    const parts = current?.properties ?? {};
    this.id = id;
    this.name = nameOf(id);
    this.internal = isInternalName(this.name);
    this.current = current;
    this.confirmed = current !== undefined && stateOf(current) === "succeeded";
    this.frontends = parts.frontendIPConfigurations ?? [];
    this.rules = parts.loadBalancingRules ?? [];
    this.probes = parts.probes ?? [];
    this.pools = parts.backendAddressPools ?? [];
    this.foreignRules = [
      parts.inboundNatRules ?? [],
      parts.inboundNatPools ?? [],
      parts.outboundRules ?? [],
    ].flat();

    const owner = ({ name }: { name: string }) => namePrefixOf(name);
    const address = ({ properties }: Frontend) =>
      keyOf(properties.publicIPAddress?.id ?? canonicalAddress(properties.privateIPAddress ?? ""));
    this.#frontendsByName = new Map(this.frontends.map((frontend) => [keyOf(frontend.name), frontend]));
    this.#frontendsByAddress = new Map(this.frontends.map((frontend) => [address(frontend), frontend]));
    this.#poolsByName = new Map(this.pools.map((pool) => [keyOf(pool.name), pool]));
    this.#rulesByFrontend = Map.groupBy(this.rules, ({ properties }) =>
      targetOf(properties.frontendIPConfiguration),
    );
    this.#frontendsByOwner = Map.groupBy(this.frontends, owner);
    this.#rulesByOwner = Map.groupBy(this.rules, owner);
    this.#probesByOwner = Map.groupBy(this.probes, owner);
  }

  get basic(): boolean {
    return same(this.current?.sku?.name, "Basic");
  }

  /** What `frontendAt` finds a frontend for. */
  get addresses(): Iterable<string> {
    return this.#frontendsByAddress.keys();
  }

  /** The name prefixes that its frontends, rules and probes have. */
  get owners(): Set<string | undefined> {
    return new Set(
      [this.#frontendsByOwner, this.#rulesByOwner, this.#probesByOwner].flatMap((by) => [...by.keys()]),
    );
  }

  idOf(part: Part, name: string): string {
    return `${this.id}/${part}/${name}`;
  }

  frontend(name: string): Frontend | undefined {
    return this.#frontendsByName.get(keyOf(name));
  }

  /** By a public IP's ID, or by a private address. */
  frontendAt(ipOrAddress: string): Frontend | undefined {
    return this.#frontendsByAddress.get(keyOf(ipOrAddress));
  }

  pool(name: string): BackendPool | undefined {
    return this.#poolsByName.get(keyOf(name));
  }

  probe(name: string): Probe | undefined {
    return this.#probesByOwner.get(namePrefixOf(name))?.find((probe) => same(probe.name, name));
  }

  namedFor(namePrefix: string): { frontends: Frontend[]; rules: Rule[]; probes: Probe[] } {
    return {
      frontends: this.#frontendsByOwner.get(namePrefix) ?? [],
      rules: this.#rulesByOwner.get(namePrefix) ?? [],
      probes: this.#probesByOwner.get(namePrefix) ?? [],
    };
  }

  rulesOn(frontend: string): readonly Rule[] {
    return this.#rulesByFrontend.get(keyOf(frontend)) ?? [];
  }

  foreignRulesOn(frontend: string): ForeignRule[] {
    return this.foreignRules.filter(({ properties }) =>
      [properties.frontendIPConfiguration, ...(properties.frontendIPConfigurations ?? [])].some(
        (ref) => targetOf(ref) === keyOf(frontend),
      ),
    );
  }

  /** The name of a rule on the frontend that is not this Service's. */
  otherUserOf(frontend: string, namePrefix: string): string | undefined {
    return (
      this.rulesOn(frontend).find(({ name }) => namePrefixOf(name) !== namePrefix) ??
      this.foreignRulesOn(frontend)[0]
    )?.name;
  }
}

const indexed = new Reuse<LoadBalancer>();

export const loadBalancerOf = (id: string, version: LoadBalancerResource): LoadBalancer =>
  indexed.get(version, [id], () => new LoadBalancer(id, version));

export function frontendsOf({ properties }: Rule | ForeignRule): string[] {
  const plural = "frontendIPConfigurations" in properties ? (properties.frontendIPConfigurations ?? []) : [];
  return [properties.frontendIPConfiguration ?? [], plural].flat().map(({ id }) => nameOf(id));
}

export const RULE_PROTOCOLS = { TCP: "Tcp", UDP: "Udp", SCTP: "All" } as const;
