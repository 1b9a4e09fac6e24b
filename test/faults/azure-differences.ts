// How Azure differs from what a cluster's Services ask for.
import { securityRules } from "../e2e/azure/lookups.ts";
import { annotationOf, asks, baseOf, basesIn, isInternal, sendersTo } from "../e2e/azure/wanted.ts";
import type { Azure } from "../support/azure/simulator/index.ts";
import { addressesOf } from "../support/harness/services.ts";

/** `members` are the nodes' sorted addresses. With `spread`, any of them will do for a Service. */
export function* unserved(azure: Azure, wanted, members: string[], spread: boolean) {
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
      const some = backends.length > 0 && backends.every((address) => members.includes(address));
      if (spread ? !some : String(backends) !== String(members))
        yield `${name} has the backends [${backends}]`;
      const wrong = sendersTo(listener).find(
        (from) => admits({ ...target, from }) !== asks(service, listener, from),
      );
      if (wrong) yield `port ${port} of ${name} treats ${wrong} wrongly`;
    }
  }
}

export function* leaks(azure: Azure, wanted, members: string[]) {
  for (const { name, properties } of azure.list()) {
    if (properties.provisioningState !== "Succeeded") yield `${name} is ${properties.provisioningState}`;
  }

  // A shared frontend keeps the name of the Service that made it.
  const sharedUser = azure.get("publicIPAddresses/shared").properties.ipConfiguration;
  const shared = wanted.some((service) => annotationOf(service, "azure-pip-name") && !isInternal(service));
  if (sharedUser && !shared) yield "the shared frontend is left over";
  const made = [...azure.list("loadBalancers"), ...azure.list("publicIPAddresses")];
  for (const { name, properties } of made.filter(({ name }) => name.startsWith("kubernetes"))) {
    const owners = wanted.filter((service) => isInternal(service) === name.endsWith("-internal")).map(baseOf);
    const orphan = basesIn([name, properties]).find(
      (base) => ![...owners, ...basesIn(sharedUser)].includes(base),
    );
    if (orphan) yield `${name} still has ${orphan}`;
    if (properties.frontendIPConfigurations?.length === 0) yield `${name} is left over`;
  }

  const onNodes = wanted.some(
    (service) => annotationOf(service, "azure-disable-load-balancer-floating-ip") === "true",
  );
  const addresses = [...wanted.flatMap(addressesOf), ...(onNodes ? members : [])];
  for (const { name, destinations } of securityRules(azure)) {
    const stray = destinations.find((address) => !addresses.includes(address));
    if (stray && name.startsWith("k8s-azure-lb")) yield `${name} still has ${stray}`;
  }
}
