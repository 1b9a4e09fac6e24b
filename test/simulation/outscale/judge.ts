// What the simulated account does with traffic, worked out with none of the product's code.
import type { Account } from "../../support/outscale/simulator/account.ts";
import type { NodeRecord, ServiceRecord } from "../harness/checks/records.ts";
import type { NodeFact, Opening } from "../harness/cloud.ts";
import type { World } from "../harness/world.ts";
import { admits, inRange, SENDERS, type OutscaleWish } from "./workload.ts";

const uidOf = ({ Tags }) => Tags.find(({ Key }) => Key === "OscK8sServiceUID")?.Value;
const ownerOf = (group) => uidOf(group) ?? /\((.*)\)$/.exec(group.Description)?.[1];
const opens = ({ protocol, from, to }, port: number) => protocol === "-1" || (from <= port && port <= to);

export class Judge {
  /** By the name of its Node. */
  machines = new Map();
  /** Until when the cloud is refusing to create rules. */
  rulesRefusedUntil = -Infinity;
  #world: World;
  #account: Account;

  constructor(world: World, account: Account) {
    this.#world = world;
    this.#account = account;
  }

  /** Those that were made for this cluster's Services, or for one of them. */
  balancers(uid = undefined) {
    const { services } = this.#world.checker;
    return this.#account.balancers.filter((item) => (uid ? uidOf(item) === uid : services.has(uidOf(item))));
  }

  #live(uid = undefined) {
    return this.balancers(uid).filter(({ State }) => State !== "deleting");
  }

  #rulesOf(groupIds: string[], port: number) {
    const rules = [];
    for (const id of groupIds)
      for (const rule of this.#account.group(id)?.InboundRules ?? []) if (opens(rule, port)) rules.push(rule);
    return rules;
  }

  #rangesOf({ SecurityGroups }, port: number): string[] {
    return this.#rulesOf(SecurityGroups, port)
      .map(({ source }) => source)
      .filter((source) => source.includes("/"));
  }

  #reaches({ SecurityGroups, BackendVmIds }, node: NodeRecord, port: number): boolean {
    const vm = this.machines.get(node.name);
    const admitsIt = ({ SecurityGroupId: id }) =>
      this.#account
        .group(id)
        ?.InboundRules.some((rule) => opens(rule, port) && SecurityGroups.includes(rule.source));
    return BackendVmIds.includes(vm.VmId) && vm.SecurityGroups.some(admitsIt);
  }

  openings(): Opening[] {
    const openings = [];
    for (const balancer of this.#live()) {
      for (const listener of balancer.Listeners) {
        const ranges = this.#rangesOf(balancer, listener.LoadBalancerPort);
        for (const sender of SENDERS)
          if (admits({ ranges }, sender)) openings.push(this.#opening(balancer, listener, ranges, sender));
      }
    }
    return openings;
  }

  #opening(balancer, listener, ranges: string[], sender: string): Opening {
    const { LoadBalancerPort: port, BackendPort, LoadBalancerProtocol } = listener;
    // Narrowing does not wait for a narrower rule that the cloud refuses.
    const losesRule = (wish: OutscaleWish) =>
      this.#world.time.now() <= this.rulesRefusedUntil &&
      !wish.ranges.some((range) => ranges.includes(range) && inRange(range, sender));
    const isAsked = (wish: OutscaleWish) =>
      admits(wish, sender) &&
      wish.internal === (balancer.LoadBalancerType === "internal") &&
      wish.ports.some((item) => item.port === port && item.nodePort === BackendPort);
    return {
      uid: uidOf(balancer),
      text: `${sender} gets through ${balancer.LoadBalancerName}:${port} to node port ${BackendPort}`,
      isAsked,
      // A listener cannot be changed, only replaced.
      isKept: (wish: OutscaleWish) =>
        isAsked(wish) && wish.protocol === LoadBalancerProtocol && !losesRule(wish),
      isClosable: (wish?: OutscaleWish) =>
        Boolean(wish) && !(admits(wish, sender) && wish.ports.some((item) => item.port === port)),
    };
  }

  missing({ uid }: ServiceRecord, wish: OutscaleWish, addresses: string[], nodes: NodeRecord[]): string[] {
    const serving = this.#live(uid).filter(({ DnsName }) => addresses.includes(DnsName));
    if (serving.length < wish.instances) return ["a load balancer at its address"];
    const nodePorts = [wish.checkPort, ...wish.ports.map(({ nodePort }) => nodePort)];
    const lacks = [];
    for (const balancer of serving) {
      const { LoadBalancerName: name, Listeners, HealthCheck } = balancer;
      const { attributes, backendPolicies } = this.#account.extras[name];
      const lack = (what: string) => lacks.push(`${what} on ${name}`);
      for (const { port, nodePort } of wish.ports) {
        const listener = Listeners.find(({ LoadBalancerPort }) => LoadBalancerPort === port);
        if (listener?.BackendPort !== nodePort || listener.LoadBalancerProtocol !== wish.protocol)
          lack(`${wish.protocol} ${port} to ${nodePort}`);
        if (nodePort in backendPolicies !== wish.proxied) lack(`the right policy for ${nodePort}`);
        const ranges = this.#rangesOf(balancer, port);
        for (const sender of SENDERS)
          if (admits(wish, sender) && !admits({ ranges }, sender)) lack(`a rule for ${sender} to ${port}`);
      }
      for (const node of nodes)
        for (const port of nodePorts)
          if (!this.#reaches(balancer, node, port)) lack(`a way to ${node.name}:${port}`);
      if (HealthCheck.Port !== wish.checkPort || HealthCheck.CheckInterval !== 10)
        lack(`a check of ${wish.checkPort}`);
      if (wish.idleTimeout && attributes.ConnectionSettings.IdleTimeout !== wish.idleTimeout)
        lack(`the idle timeout ${wish.idleTimeout}`);
    }
    return lacks;
  }

  surplus({ uid }: ServiceRecord, wish: OutscaleWish | undefined): string[] {
    const balancers = this.balancers(uid);
    if (!wish) {
      const groups = this.#account.groups.filter((group) => ownerOf(group) === uid);
      return [
        ...balancers.map((item) => item.LoadBalancerName),
        ...groups.map((item) => item.SecurityGroupName),
      ];
    }
    return [
      ...balancers.slice(wish.instances).map(({ LoadBalancerName }) => LoadBalancerName),
      ...balancers
        .flatMap(({ Listeners }) => Listeners)
        .filter(({ LoadBalancerPort }) => !wish.ports.some(({ port }) => port === LoadBalancerPort))
        .map(({ LoadBalancerPort }) => `a listener on ${LoadBalancerPort}`),
    ];
  }

  nodeFacts(nodes: NodeRecord[], served: ServiceRecord[], isBusy: (name: string) => boolean): NodeFact[] {
    const facts = [];
    for (const { uid, version } of served) {
      for (const balancer of this.#live(uid)) {
        const { LoadBalancerName: name, BackendVmIds } = balancer;
        const [joins, leaves, obstructed] = [`get traffic from ${name}`, `leave ${name}`, isBusy(name)];
        for (const node of nodes) {
          const holds = node.eligible
            ? version.wish.ports.every(({ nodePort }) => this.#reaches(balancer, node, nodePort))
            : !BackendVmIds.includes(this.machines.get(node.name).VmId);
          facts.push({ node, text: node.eligible ? joins : leaves, holds, obstructed });
        }
      }
    }
    return facts;
  }
}
