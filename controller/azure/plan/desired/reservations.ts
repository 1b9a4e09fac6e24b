import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { LIMITS } from "../../model/limits.ts";
import { baseName, baseOf } from "../../model/names.ts";
import type { Frontend, Rule } from "../../model/resources.ts";
import { DNS_TAG, ownershipTag } from "../../model/tags.ts";
import { targetOf, type Balancer } from "../../model/load-balancer.ts";
import type { Claim, Target } from "./service.ts";
import { Obstacle, type Pass } from "../builder.ts";
import { RULE_PROTOCOLS } from "./rules.ts";
import type { Site } from "../current/network.ts";

interface PortUse {
  readonly frontend: string;
  readonly protocol: string;
  readonly port: number;
}

/** What earlier Services of this pass have taken beyond what Azure shows: frontends, ports, room, DNS labels. */
export class Bookings {
  readonly #pass: Pass;
  readonly #site: Site;
  readonly #frontends = new Map<string, { balancer: Balancer; frontend: Frontend }>();
  readonly #ports = new Map<string, string>();
  readonly #labels = new Map<string, { label: string; service: string }>();
  readonly #added = new Map<Balancer, { frontends: number; rules: number }>();

  constructor(pass: Pass, site: Site) {
    this.#pass = pass;
    this.#site = site;
  }

  /** The frontend that is about to be made for a public IP (by ID) or a private address. */
  frontendFor(ipOrAddress: string): Frontend | undefined {
    return this.#frontends.get(keyOf(ipOrAddress))?.frontend;
  }

  balancerFor(ipOrAddress: string): Balancer | undefined {
    return this.#frontends.get(keyOf(ipOrAddress))?.balancer;
  }

  isWanted(balancer: Balancer): boolean {
    return balancer.current !== undefined || this.#added.has(balancer);
  }

  ruleCount(balancer: Balancer): number {
    return balancer.rules.length + (this.#added.get(balancer)?.rules ?? 0);
  }

  /** Takes all that the target needs, or throws and takes nothing. */
  book(claim: Claim, { balancer, fronts, rules }: Target): void {
    const { service, settings } = claim;
    const fresh = fronts.filter(
      ({ name, missing, ip, address }) =>
        missing && !balancer.frontend(name) && !this.frontendFor(ip?.id ?? address ?? ""),
    );
    const before = this.#added.get(balancer) ?? { frontends: 0, rules: 0 };
    const more = {
      frontends: fresh.length,
      rules: Math.max(rules.length - balancer.namedFor(claim.base).rules.length, 0),
    };
    this.#requireRoom(balancer, "frontends", more.frontends, balancer.frontends.length + before.frontends);
    this.#requireRoom(balancer, "rules", more.rules, this.ruleCount(balancer));
    for (const rule of rules) this.#requireFreePort(claim, balancer, useOf(rule));
    // A port without a rule is still opened in the security group, which would expose whoever has that port.
    const unruled = service.spec.ports.filter(
      ({ port }) => !settings.haPorts && !settings.ruled.some((item) => item.port === port),
    );
    for (const { name } of fronts) {
      for (const { protocol, port } of unruled)
        this.#requireFreePort(claim, balancer, {
          frontend: keyOf(name),
          protocol: RULE_PROTOCOLS[protocol],
          port,
        });
    }
    for (const { ip } of fronts)
      if (ip) this.#requireFreeLabel(claim, ip.id, ownershipTag(ip.current?.tags, DNS_TAG));

    this.#added.set(balancer, {
      frontends: before.frontends + more.frontends,
      rules: before.rules + more.rules,
    });
    for (const rule of rules) this.#ports.set(portKey(balancer, useOf(rule)), service.key);
    for (const { missing, ip, address } of fronts) {
      const key = ip?.id ?? address;
      if (missing && key) this.#frontends.set(keyOf(key), { balancer, frontend: missing });
      if (ip && settings.dnsLabel !== undefined)
        this.#labels.set(keyOf(ip.id), { label: settings.dnsLabel, service: service.key });
    }
    const byInterface = this.#pass.config.loadBalancerBackendPoolConfigurationType === "nodeIPConfiguration";
    if (byInterface && more.rules > 0 && this.ruleCount(balancer) > LIMITS.rulesPerInterface) {
      // The published figure may be out of date, so Azure has the last word.
      this.#pass.warn(
        claim.uid,
        "LoadBalancerLimit",
        `Load balancer ${balancer.name} would have over ${LIMITS.rulesPerInterface} rules, Azure's published limit for each node. ` +
          "If Azure refuses, spread Services with multipleStandardLoadBalancerConfigurations.",
      );
    }
  }

  #requireRoom(balancer: Balancer, what: "frontends" | "rules", more: number, taken: number): void {
    if (more === 0 || taken + more <= LIMITS[what]) return;
    throw new Obstacle(
      "held",
      `Load balancer ${balancer.name} has no room: Azure's limit is ${LIMITS[what]} ${what}. ` +
        "Share addresses between Services, or add a load balancer with multipleStandardLoadBalancerConfigurations.",
    );
  }

  #requireFreePort({ base }: Claim, balancer: Balancer, use: PortUse): void {
    const { frontend, protocol, port } = use;
    const clashes = (other: {
      protocol?: string;
      frontendPort?: number;
      frontendPortRangeStart?: number;
      frontendPortRangeEnd?: number;
    }) =>
      same(other.protocol, protocol) &&
      (other.frontendPort === port ||
        ((other.frontendPortRangeStart ?? Infinity) <= port && port <= (other.frontendPortRangeEnd ?? 0)));
    const others = balancer.rulesOn(frontend);
    // What Azure already has for this Service is its own, whoever else asks for it.
    if (others.some(({ name, properties }) => baseOf(name) === base && clashes(properties))) return;
    const holder = [...others, ...balancer.foreignRulesOn(frontend)].find(({ properties }) =>
      clashes(properties),
    );
    const owner =
      holder && this.#pass.cluster.services.find(({ uid }) => baseName(uid) === baseOf(holder.name));
    if (owner?.spec.intent === "release")
      throw new Obstacle("waiting", `Service ${owner.key} to give up port ${port}`);
    const service = owner?.key ?? this.#ports.get(portKey(balancer, use));
    if (!holder && !service) return;
    if (!service) this.#pass.recheck(this.#site.scopes.balancers);
    throw new Obstacle(
      "held",
      `Port ${port}/${protocol.toUpperCase()} of this address is in use by ${service ? `Service ${service}` : `rule ${holder?.name ?? ""}`}. Use another port or address.`,
    );
  }

  #requireFreeLabel({ service, settings }: Claim, ipId: string, taggedHolder: string | undefined): void {
    if (settings.dnsLabel === undefined) return;
    const booked = this.#labels.get(keyOf(ipId));
    const holder = taggedHolder && !same(taggedHolder, service.key) ? taggedHolder : undefined;
    const rival =
      holder ??
      (booked && !taggedHolder && !same(booked.label, settings.dnsLabel) ? booked.service : undefined);
    if (!rival) return;
    throw new Obstacle(
      "held",
      `The DNS label of this address belongs to Service ${rival}. Remove annotation azure-dns-label-name from this one.`,
    );
  }
}

function useOf({ properties }: Rule): PortUse {
  return {
    frontend: targetOf(properties.frontendIPConfiguration),
    protocol: properties.protocol,
    port: properties.frontendPort,
  };
}

function portKey(balancer: Balancer, { frontend, protocol, port }: PortUse): string {
  return [keyOf(balancer.name), frontend, protocol, port].join(" ");
}
