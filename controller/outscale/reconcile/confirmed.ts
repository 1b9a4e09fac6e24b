// OUTSCALE's lists lag and carry no version. So what a confirmed write did is laid over each reading until one shows it.
import { isDeepStrictEqual } from "node:util";
import { keyOfRule, type Group, type LoadBalancer } from "../api/resources.ts";
import type { Receipt, Write } from "../api/writes.ts";
import { sameCheck } from "../plan/load-balancer.ts";
import type { Snapshot } from "../plan/snapshot.ts";

interface Lists {
  readonly loadBalancers: Map<string, LoadBalancer>;
  readonly groups: Map<string, Group>;
  readonly backendPolicies?: Map<string, ReadonlyMap<number, readonly string[]>>;
}

/** One thing that a write did. A later one with the same key replaces it. */
interface Fact {
  readonly key: string;
  /** Makes the lists show it. False if they did already, and undefined if they lack its resource. */
  readonly apply: (lists: Lists) => boolean | undefined;
}

interface Entry extends Fact {
  readonly write: Write;
  /** A Service's UID, or empty. */
  readonly author: string;
  /** By the clock. */
  readonly at: number;
  /** It may have taken back a write that no reading showed. One that agrees with it may then be older than both. */
  readonly supersedes: boolean;
  /** Whether the last reading agreed with it all the same. */
  agreed: boolean;
}

/** `change` returns undefined if there is nothing to change. */
function about<T>(listOf: (lists: Lists) => Map<string, T> | undefined, id: string) {
  return (key: string, change: (resource: T) => T | undefined): Fact => ({
    key: `${id} ${key}`,
    apply(lists) {
      const resource = listOf(lists)?.get(id);
      const next = resource && change(resource);
      if (next) listOf(lists)?.set(id, next);
      return resource && next !== undefined;
    },
  });
}

function creation<T>(listOf: (lists: Lists) => Map<string, T>, id: string, resource: T): Fact {
  return { key: id, apply: (lists) => !listOf(lists).has(id) && listOf(lists).set(id, resource).size > 0 };
}

/** The list with `item` in place of whatever `isSlot` picks, or undefined if it is so already. */
function replaced<T>(list: readonly T[], isSlot: (item: T) => boolean, item: T | undefined): T[] | undefined {
  if (isDeepStrictEqual(list.find(isSlot), item)) return undefined;
  return [...list.filter((other) => !isSlot(other)), ...(item === undefined ? [] : [item])];
}

function factsOf({ write, group, loadBalancer }: Receipt): Fact[] {
  const adds = !write.call.startsWith("De");
  const id = "group" in write ? write.group : write.loadBalancer;
  const ofGroup = about(({ groups }) => groups, id);
  const ofLoadBalancer = about(({ loadBalancers }) => loadBalancers, id);
  switch (write.call) {
    case "CreateSecurityGroup":
      return group ? [creation(({ groups }) => groups, group.id, group)] : [];
    case "DeleteSecurityGroup":
      return [{ key: id, apply: ({ groups }) => groups.delete(id) }];
    case "CreateTags":
      return Object.entries(write.tags).map(([key, value]) =>
        ofGroup(`tag ${key}`, (item) =>
          item.tags[key] === value ? undefined : { ...item, tags: { ...item.tags, [key]: value } },
        ),
      );
    case "CreateSecurityGroupRule":
    case "DeleteSecurityGroupRule":
      return write.rules.map((rule) =>
        ofGroup(keyOfRule(rule), (item) => {
          const rest = item.rules.filter((other) => keyOfRule(other) !== keyOfRule(rule));
          if (rest.length < item.rules.length === adds) return undefined;
          return { ...item, rules: adds ? [...rest, rule] : rest };
        }),
      );
    case "CreateLoadBalancer":
      return loadBalancer ? [creation(({ loadBalancers }) => loadBalancers, id, loadBalancer)] : [];
    // It does not replace a creation that is still unlisted, or a lagging list would pass for the end of it.
    case "DeleteLoadBalancer":
      return [
        ofLoadBalancer("deleting", (item) => {
          const isSuccessor = item.dnsName && loadBalancer?.dnsName && item.dnsName !== loadBalancer.dnsName;
          return item.deleting || isSuccessor ? undefined : { ...item, deleting: true };
        }),
      ];
    case "CreateLoadBalancerListeners":
    case "DeleteLoadBalancerListeners":
      return write.listeners.map((listener) =>
        ofLoadBalancer(`listener ${listener.port}`, (item) => {
          const listeners = replaced(
            item.listeners,
            ({ port }) => port === listener.port,
            adds ? listener : undefined,
          );
          return listeners && { ...item, listeners };
        }),
      );
    case "RegisterVmsInLoadBalancer":
    case "DeregisterVmsInLoadBalancer":
      return write.vmIds.map((vmId) =>
        ofLoadBalancer(vmId, (item) => {
          const vmIds = replaced(item.vmIds, (other) => other === vmId, adds ? vmId : undefined);
          return vmIds && { ...item, vmIds };
        }),
      );
    case "UpdateLoadBalancer":
      return [
        "healthCheck" in write
          ? ofLoadBalancer("check", (item) =>
              sameCheck(item.healthCheck, write.healthCheck)
                ? undefined
                : { ...item, healthCheck: write.healthCheck },
            )
          : ofLoadBalancer(`listener ${write.port}`, (item) => {
              const old = item.listeners.find(({ port }) => port === write.port);
              const next = old && { ...old, certificate: write.certificate };
              const listeners = replaced(item.listeners, (other) => other === old, next);
              return listeners && { ...item, listeners };
            }),
      ];
    case "SetLoadBalancerPoliciesForBackendServer":
      return [
        about(({ backendPolicies }) => backendPolicies, id)(`policies ${write.port}`, (ports) =>
          isDeepStrictEqual(new Set(ports.get(write.port)), new Set(write.policies))
            ? undefined
            : new Map([...ports, [write.port, write.policies]]),
        ),
      ];
    case "ModifyLoadBalancerAttributes":
      return [];
  }
}

const listsOf = ({ loadBalancers, groups, backendPolicies }: Snapshot): Lists => ({
  loadBalancers: new Map(loadBalancers),
  groups: new Map(groups),
  backendPolicies: backendPolicies && new Map(backendPolicies),
});

const createsResource = ({ call }: Write) => call === "CreateLoadBalancer" || call === "CreateSecurityGroup";

export class ConfirmedWrites {
  /** Oldest first. */
  readonly #entries = new Map<string, Entry>();

  record(receipt: Receipt, author: string, at: number): void {
    if (createsResource(receipt.write)) this.refute(receipt.write, true);
    for (const fact of factsOf(receipt)) {
      const supersedes = this.#entries.delete(fact.key);
      this.#entries.set(fact.key, { ...fact, write: receipt.write, author, at, supersedes, agreed: false });
    }
  }

  /** A "not found" for a write is newer than what we knew of its resource's parts, or with `whole` of all of it. */
  refute(write: Write, whole: boolean): void {
    const id = "group" in write ? write.group : write.loadBalancer;
    const keys = whole
      ? [...this.#entries.keys()].filter((key) => key.split(" ")[0] === id)
      : factsOf({ write }).map(({ key }) => key);
    if (whole || write.call.startsWith("De")) for (const key of keys) this.#entries.delete(key);
  }

  overlay(snapshot: Snapshot): Snapshot {
    const lists = listsOf(snapshot);
    for (const { apply } of this.#entries.values()) apply(lists);
    return { ...snapshot, ...lists };
  }

  /** Forgets what a reading that began at `from` shows by itself, and what is about a resource that is gone. */
  settle(snapshot: Snapshot, from: number): void {
    const known = listsOf(snapshot);
    const unlisted = new Set<string>();
    for (const entry of this.#entries.values()) {
      const { key, apply, write, at, supersedes } = entry;
      const changed = apply(known);
      if (createsResource(write) && changed) unlisted.add(key);
      const [id = ""] = key.split(" ");
      const isUnread =
        write.call === "SetLoadBalancerPoliciesForBackendServer" && snapshot.loadBalancers.has(id);
      entry.agreed = at < from && !changed && !unlisted.has(id) && !(changed === undefined && isUnread);
      if (entry.agreed && (!supersedes || changed === undefined)) this.#entries.delete(key);
    }
  }

  /**
   * Something else may have undone a write before any list showed it, and only writing it again can tell.
   * So this forgets, and returns, what is older than `before`. Nothing that could then leak is forgotten: a
   * resource that was created, or anything that a Service which `isLeaving` has added.
   */
  doubt(before: number, isLeaving: (author: string) => boolean): { author: string; write: Write }[] {
    const old = [...this.#entries.values()].filter(
      ({ write, author, at, agreed }) =>
        at < before &&
        !createsResource(write) &&
        (agreed || !(write.call === "CreateSecurityGroupRule" && isLeaving(author))),
    );
    for (const { key } of old) this.#entries.delete(key);
    return old.filter(({ agreed }) => !agreed);
  }

  /** By author, the writes that no reading has shown yet. */
  unlisted(): ReadonlyMap<string, readonly { readonly write: Write }[]> {
    return Map.groupBy(
      this.#entries.values().filter(({ agreed }) => !agreed),
      ({ author }) => author,
    );
  }
}
