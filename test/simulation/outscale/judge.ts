// What the simulated account does with traffic, worked out with none of the product's code.
import { tagsOf, type Account } from "../../support/outscale/simulator/account.ts";
import type { NodeRecord, ServiceRecord } from "../harness/checks/records.ts";
import type { NodeFact, Opening } from "../harness/cloud.ts";
import type { World } from "../harness/world.ts";
import { admits, inRange, SENDERS, type OutscaleWish } from "./workload.ts";

const uidOf = ({ Tags }) => Tags.find(({ Key }) => Key === "OscK8sServiceUID")?.Value;
const makerOf = (group) => /\((.*)\)$/.exec(group.Description)?.[1];
export const vmIdOf = ({ object }: NodeRecord) => object.spec.providerID.split("/").at(-1);

export class Judge {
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
    const rules = groupIds.flatMap((id) => this.#account.group(id)?.InboundRules ?? []);
    return rules.filter(({ protocol, from, to }) => protocol === "-1" || (from <= port && port <= to));
  }

  #letsIn({ SecurityGroups }, port: number, sender: string): boolean {
    return this.#rulesOf(SecurityGroups, port).some(
      ({ source }) => source.includes("/") && inRange(source, sender),
    );
  }

  #reaches({ SecurityGroups, BackendVmIds }, node: NodeRecord, port: number): boolean {
    const vm = this.#account.vms.find(({ VmId }) => VmId === vmIdOf(node));
    const rules = this.#rulesOf(
      vm.SecurityGroups.map(({ SecurityGroupId }) => SecurityGroupId),
      port,
    );
    return BackendVmIds.includes(vm.VmId) && rules.some(({ source }) => SecurityGroups.includes(source));
  }

  openings(): Opening[] {
    return this.#live().flatMap((balancer) =>
      balancer.Listeners.flatMap(({ LoadBalancerPort: port, BackendPort, LoadBalancerProtocol }) =>
        SENDERS.filter((sender) => this.#letsIn(balancer, port, sender)).map((sender) => {
          const ranges = this.#rulesOf(balancer.SecurityGroups, port).map(({ source }) => source);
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
        }),
      ),
    );
  }

  missing({ uid }: ServiceRecord, wish: OutscaleWish, addresses: string[], nodes: NodeRecord[]): string[] {
    const serving = this.#live(uid).filter(({ DnsName }) => addresses.includes(DnsName));
    if (serving.length < wish.instances) return ["a load balancer at its address"];
    return serving.flatMap((balancer) => {
      const { LoadBalancerName: name, Listeners, HealthCheck } = balancer;
      const { attributes, backendPolicies } = this.#account.extras[name];
      const lacks = [];
      const need = (what: string, holds: unknown) => holds || lacks.push(`${what} on ${name}`);
      for (const { port, nodePort } of wish.ports) {
        const listener = Listeners.find(({ LoadBalancerPort }) => LoadBalancerPort === port);
        need(
          `${wish.protocol} ${port} to ${nodePort}`,
          listener?.BackendPort === nodePort && listener.LoadBalancerProtocol === wish.protocol,
        );
        need(`the right policy for ${nodePort}`, nodePort in backendPolicies === wish.proxied);
        for (const sender of SENDERS.filter((item) => admits(wish, item)))
          need(`a rule for ${sender} to ${port}`, this.#letsIn(balancer, port, sender));
      }
      for (const node of nodes) {
        for (const port of [wish.checkPort, ...wish.ports.map(({ nodePort }) => nodePort)])
          need(`a way to ${node.name}:${port}`, this.#reaches(balancer, node, port));
      }
      need(
        `a check of ${wish.checkPort}`,
        HealthCheck.Port === wish.checkPort && HealthCheck.CheckInterval === 10,
      );
      const { IdleTimeout } = attributes.ConnectionSettings;
      need(`the idle timeout ${wish.idleTimeout}`, IdleTimeout === (wish.idleTimeout ?? IdleTimeout));
      return lacks;
    });
  }

  surplus({ uid }: ServiceRecord, wish: OutscaleWish | undefined): string[] {
    const balancers = this.balancers(uid);
    if (!wish) {
      const groups = this.#account.groups.filter(
        (group) => (tagsOf(group).OscK8sServiceUID ?? makerOf(group)) === uid,
      );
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
    return served.flatMap(({ uid, version: { wish } }) =>
      this.#live(uid).flatMap((balancer) =>
        nodes.map((node) => {
          const { LoadBalancerName: name, BackendVmIds } = balancer;
          const fact = node.eligible
            ? {
                text: `get traffic from ${name}`,
                holds: wish.ports.every(({ nodePort }) => this.#reaches(balancer, node, nodePort)),
              }
            : { text: `leave ${name}`, holds: !BackendVmIds.includes(vmIdOf(node)) };
          return { node, ...fact, obstructed: isBusy(name) };
        }),
      ),
    );
  }
}
