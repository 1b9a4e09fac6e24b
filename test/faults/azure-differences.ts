// How Azure differs from what a cluster's Services ask for.
import { securityRules } from "../e2e/azure/lookups.ts";
import { asks, baseOf, basesIn, isInternal, sendersTo } from "../e2e/azure/wanted.ts";
import type { Azure } from "../support/azure/simulator/index.ts";
import { addressesOf } from "../support/harness/services.ts";

/** `members` are the nodes' sorted addresses. */
export function* unserved(azure: Azure, wanted, members: string[]) {
  if (azure.busy()) yield "an operation is running";
  const listeners = Map.groupBy(azure.listeners(), ({ name }) => name.slice(0, 32));
  const admits = azure.firewall();
  for (const service of wanted) {
    const { name } = service.metadata;
    const own = listeners.get(baseOf(service)) ?? [];
    const actual = own.map((l) => `${l.internal} ${l.address} ${l.protocol.toUpperCase()} ${l.port}`).sort();
    const expected = service.spec.ports
      .map(({ protocol, port }) => `${isInternal(service)} ${addressesOf(service)} ${protocol} ${port}`)
      .sort();
    if (String(actual) !== String(expected)) yield `${name} has [${actual}], not [${expected}]`;

    for (const listener of own) {
      const { backends, port, target } = listener;
      if (String(backends) !== String(members)) yield `${name} has the backends [${backends}]`;
      const wrong = sendersTo(listener).find(
        (from) => admits({ ...target, from }) !== asks(service, listener, from),
      );
      if (wrong) yield `port ${port} of ${name} treats ${wrong} wrongly`;
    }
  }
}

export function* leaks(azure: Azure, wanted) {
  for (const { name, properties } of azure.list()) {
    if (properties.provisioningState !== "Succeeded") yield `${name} is ${properties.provisioningState}`;
  }

  const made = [...azure.list("loadBalancers"), ...azure.list("publicIPAddresses")];
  for (const { name, properties } of made.filter(({ name }) => name.startsWith("kubernetes"))) {
    const owners = wanted.filter((service) => isInternal(service) === name.endsWith("-internal")).map(baseOf);
    const orphan = basesIn([name, properties]).find((base) => !owners.includes(base));
    if (orphan) yield `${name} still has ${orphan}`;
    if (properties.frontendIPConfigurations?.length === 0) yield `${name} is left over`;
  }

  const addresses = wanted.flatMap(addressesOf);
  for (const { name, destinations } of securityRules(azure)) {
    const stray = destinations.find((address) => !addresses.includes(address));
    if (stray && name.startsWith("k8s-azure-lb")) yield `${name} still has ${stray}`;
  }
}
