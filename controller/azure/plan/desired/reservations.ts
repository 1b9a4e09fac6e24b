import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Port } from "../../../cluster/service.ts";
import { LIMITS } from "../../model/limits.ts";
import { namePrefixFor, namePrefixOf } from "../../model/names.ts";
import type { Frontend, Rule } from "../../model/resources.ts";
import { DNS_TAG, ownershipTag } from "../../model/tags.ts";
import { targetOf, RULE_PROTOCOLS, type LoadBalancer } from "../../model/load-balancer.ts";
import type { Settings } from "../../annotations/settings.ts";
import { heldError, attempt, waitError, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import type { ServiceModel, Desired, DesiredFrontend } from "./service.ts";

interface PortUse {
  readonly frontend: string;
  readonly protocol: string;
  readonly port: number;
}

/** What earlier Services of this pass have taken beyond what Azure shows: frontends, ports, room, DNS labels. */
export class Reservations {
  readonly #builder: PlanBuilder;
  readonly #network: Network;
  readonly #frontends = new Map<string, { loadBalancer: LoadBalancer; frontend: Frontend }>();
  readonly #ports = new Map<string, string>();
  readonly #labels = new Map<string, { label: string; service: string }>();
  readonly #added = new Map<LoadBalancer, { frontends: number; rules: number }>();

  constructor(builder: PlanBuilder, network: Network) {
    this.#builder = builder;
    this.#network = network;
  }

  /** The frontend that is about to be made for a public IP (by ID) or a private address. */
  frontendFor(ipOrAddress: string): Frontend | undefined {
    return this.#frontends.get(keyOf(ipOrAddress))?.frontend;
  }

  loadBalancerFor(ipOrAddress: string): LoadBalancer | undefined {
    return this.#frontends.get(keyOf(ipOrAddress))?.loadBalancer;
  }

  isWanted(loadBalancer: LoadBalancer): boolean {
    return loadBalancer.current !== undefined || this.#added.has(loadBalancer);
  }

  ruleCount(loadBalancer: LoadBalancer): number {
    return loadBalancer.rules.length + (this.#added.get(loadBalancer)?.rules ?? 0);
  }

  /** Takes all that the desired needs, or throws and takes nothing. */
  book(model: ServiceModel, { loadBalancer, frontends, rules }: Desired): void {
    const { service, settings } = model;
    const fresh = frontends.filter(
      ({ name, missing, ip, address }) =>
        missing && !loadBalancer.frontend(name) && !this.frontendFor(ip?.id ?? address ?? ""),
    );
    if (rules.length > LIMITS.rulesPerInterface) {
      throw heldError(
        `The Service needs ${rules.length} load balancing rules, and Azure allows ${LIMITS.rulesPerInterface} for each node. Use fewer ports, or HA ports on an internal Service.`,
      );
    }
    const before = this.#added.get(loadBalancer) ?? { frontends: 0, rules: 0 };
    const more = {
      frontends: fresh.length,
      rules: Math.max(rules.length - loadBalancer.namedFor(model.namePrefix).rules.length, 0),
    };
    this.#requireRoom(
      loadBalancer,
      "frontends",
      more.frontends,
      loadBalancer.frontends.length + before.frontends,
    );
    this.#requireRoom(loadBalancer, "rules", more.rules, this.ruleCount(loadBalancer));
    for (const rule of rules) this.#requireFreePort(model, loadBalancer, useOf(rule));
    // A port without a rule is still opened in the security group, which would expose whoever has that port.
    const unruled = settings.ports.filter(
      ({ port }) => !settings.haPorts && !settings.ruled.some((item) => item.port === port),
    );
    for (const { name } of frontends) {
      for (const { protocol, port } of unruled)
        this.#requireFreePort(model, loadBalancer, {
          frontend: keyOf(name),
          protocol: RULE_PROTOCOLS[protocol],
          port,
        });
    }
    for (const { ip } of frontends)
      if (ip) this.#requireFreeLabel(model, ip.id, ownershipTag(ip.current?.tags, DNS_TAG));

    this.#added.set(loadBalancer, {
      frontends: before.frontends + more.frontends,
      rules: before.rules + more.rules,
    });
    for (const rule of rules) this.#ports.set(portKey(loadBalancer, useOf(rule)), service.key);
    for (const { missing, ip, address } of frontends) {
      const key = ip?.id ?? address;
      if (missing && key) this.#frontends.set(keyOf(key), { loadBalancer, frontend: missing });
      if (ip && settings.dnsLabel !== undefined)
        this.#labels.set(keyOf(ip.id), { label: settings.dnsLabel, service: service.key });
    }
    const byInterface =
      this.#builder.config.loadBalancerBackendPoolConfigurationType === "nodeIPConfiguration";
    if (byInterface && more.rules > 0 && this.ruleCount(loadBalancer) > LIMITS.rulesPerInterface) {
      // The published figure may be out of date, so Azure has the last word.
      this.#builder.warn(
        model.uid,
        "LoadBalancerLimit",
        `Load balancer ${loadBalancer.name} would have over ${LIMITS.rulesPerInterface} rules, Azure's published limit for each node. ` +
          "If Azure refuses, spread Services with multipleStandardLoadBalancerConfigurations.",
      );
    }
  }

  /** The settings without the ports and the DNS label that others have on these frontends. */
  withoutClashes(
    model: ServiceModel,
    { loadBalancer, frontends }: Pick<Desired, "loadBalancer" | "frontends">,
  ): Settings {
    const { settings } = model;
    const passes = (check: (frontend: DesiredFrontend) => void) =>
      !attempt(() => frontends.forEach(check)).blocker;
    const isFree = ({ protocol, port }: Port) =>
      passes(({ name }) =>
        this.#requireFreePort(model, loadBalancer, {
          frontend: keyOf(name),
          protocol: RULE_PROTOCOLS[protocol],
          port,
        }),
      );
    const labelFree = passes(
      ({ ip }) => ip && this.#requireFreeLabel(model, ip.id, ownershipTag(ip.current?.tags, DNS_TAG)),
    );
    return {
      ...settings,
      ports: settings.ports.filter(isFree),
      ruled: settings.ruled.filter(isFree),
      dnsLabel: labelFree ? settings.dnsLabel : undefined,
    };
  }

  #requireRoom(loadBalancer: LoadBalancer, what: "frontends" | "rules", more: number, taken: number): void {
    if (more === 0 || taken + more <= LIMITS[what]) return;
    throw heldError(
      `Load balancer ${loadBalancer.name} has no room: Azure's limit is ${LIMITS[what]} ${what}. ` +
        "Share addresses between Services, or add a load balancer with multipleStandardLoadBalancerConfigurations.",
    );
  }

  #requireFreePort({ namePrefix }: ServiceModel, loadBalancer: LoadBalancer, use: PortUse): void {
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
    const others = loadBalancer.rulesOn(frontend);
    // What Azure already has for this Service is its own, whoever else asks for it.
    if (others.some(({ name, properties }) => namePrefixOf(name) === namePrefix && clashes(properties)))
      return;
    const holder = [...others, ...loadBalancer.foreignRulesOn(frontend)].find(({ properties }) =>
      clashes(properties),
    );
    const owner =
      holder &&
      this.#builder.cluster.services.find(({ uid }) => namePrefixFor(uid) === namePrefixOf(holder.name));
    if (owner?.spec.intent === "release") throw waitError(`Service ${owner.key} to give up port ${port}`);
    const service = owner?.key ?? this.#ports.get(portKey(loadBalancer, use));
    if (!holder && !service) return;
    if (!service) this.#builder.recheck(this.#network.scopes.loadBalancers);
    throw heldError(
      `Port ${port}/${protocol.toUpperCase()} of this address is in use by ${service ? `Service ${service}` : `rule ${holder?.name ?? ""}`}. Use another port or address.`,
    );
  }

  #requireFreeLabel(
    { service, settings }: ServiceModel,
    ipId: string,
    taggedHolder: string | undefined,
  ): void {
    if (settings.dnsLabel === undefined) return;
    const reserved = this.#labels.get(keyOf(ipId));
    const holder = taggedHolder && !same(taggedHolder, service.key) ? taggedHolder : undefined;
    const rival =
      holder ??
      (reserved && !taggedHolder && !same(reserved.label, settings.dnsLabel) ? reserved.service : undefined);
    if (!rival) return;
    throw heldError(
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

function portKey(loadBalancer: LoadBalancer, { frontend, protocol, port }: PortUse): string {
  return [keyOf(loadBalancer.name), frontend, protocol, port].join(" ");
}
