// From IMDS's documents to facts. Pure.
import { canonicalAddress, FAMILIES, familyOf, type Family } from "../../shared/cidr.ts";
import { quote } from "../../shared/text.ts";
import type { Address, Facts } from "../facts.ts";
import { providerIdOf, topologyLabels, withoutEmpty } from "./identity.ts";
import { at, listAt, textAt } from "./untrusted.ts";

export interface ImdsAnswer {
  readonly instance: unknown;
  /** Absent when it was not needed, when the VM has no Standard load balancer, and after an error. */
  readonly loadbalancer?: unknown;
  readonly loadbalancerError?: string;
}

export function imdsFacts(answer: ImdsAnswer, nodeName: string): Facts {
  const compute = at(answer.instance, "compute");
  if (typeof compute !== "object" || !compute) throw new Error('the instance document has no "compute"');
  const interconnect = listAt(compute, "tagsList").find(
    (tag) => textAt(tag, "name") === "Platform_Interconnect_Group",
  );
  return {
    providerId: providerIdOf(textAt(compute, "resourceId")),
    labels: {
      ...topologyLabels({
        size: textAt(compute, "vmSize"),
        location: textAt(compute, "location"),
        zone: textAt(compute, "zone"),
        faultDomain: textAt(compute, "platformFaultDomain"),
      }),
      ...withoutEmpty({
        "topology.kubernetes.azure.com/sub-fault-domain": textAt(compute, "platformSubFaultDomain"),
        "topology.kubernetes.azure.com/interconnect-group": textAt(interconnect, "value"),
      }),
    },
    ...addressFacts(answer, nodeName),
  };
}

/** A Standard SKU public IP shows only in the load balancer document. */
export function needsLoadBalancer(instance: unknown): boolean {
  const has = (field: string) => FAMILIES.some((family) => textAt(primaryEntry(instance, family), field));
  return has("privateIpAddress") && !has("publicIpAddress");
}

/** Only the first address of the first interface is the node's. The others often belong to pods. */
function primaryEntry(instance: unknown, family: Family): unknown {
  return at(instance, "network", "interface", 0, family.toLowerCase(), "ipAddress", 0);
}

function addressFacts(answer: ImdsAnswer, nodeName: string): Omit<Facts, "providerId" | "labels"> {
  const addresses: Address[] = [{ type: "Hostname", address: nodeName }];
  const unknownAddresses: { type: Address["type"]; family: Family }[] = [];
  let incomplete: string | undefined;
  for (const family of FAMILIES) {
    const entry = primaryEntry(answer.instance, family);
    if (entry === undefined) continue;
    const privateIp = textAt(entry, "privateIpAddress");
    if (!privateIp) {
      unknownAddresses.push({ type: "InternalIP", family }, { type: "ExternalIP", family });
      incomplete = `IMDS lists an empty ${family} address, so the Node keeps any that it has.`;
      continue;
    }
    if (familyOf(privateIp) !== family) {
      throw new Error(`the private address ${quote(privateIp)} is not an ${family} address`);
    }
    addresses.push({ type: "InternalIP", address: privateIp });
    const publicIp = textAt(entry, "publicIpAddress") || frontendOf(answer.loadbalancer, privateIp);
    const problem =
      publicIp && !familyOf(publicIp) ? `${quote(publicIp)} is not one` : loadBalancerProblem(answer);
    if (problem) {
      unknownAddresses.push({ type: "ExternalIP", family });
      incomplete = `IMDS did not give the public IP address, so the Node keeps any that it has: ${problem}`;
    } else if (publicIp) {
      addresses.push({ type: "ExternalIP", address: publicIp });
    }
  }
  if (addresses.length === 1) throw new Error("the VM's first network interface has no private address");
  const secondaryIps = listAt(answer.instance, "network", "interface")
    .flatMap((nic) => FAMILIES.flatMap((family) => listAt(nic, family.toLowerCase(), "ipAddress")))
    .map((entry) => textAt(entry, "privateIpAddress"))
    .filter((ip) => ip && !addresses.some(({ address }) => address === ip));
  return { addresses, unknownAddresses, incomplete, secondaryIps };
}

function loadBalancerProblem({ loadbalancer, loadbalancerError }: ImdsAnswer): string | undefined {
  const garbled = loadbalancer !== undefined && !at(loadbalancer, "loadbalancer");
  return garbled ? 'the load balancer document has no "loadbalancer"' : loadbalancerError;
}

function frontendOf(document: unknown, privateIp: string): string {
  // IPv6 addresses come in brackets here.
  const bare = (entry: unknown, field: string) => textAt(entry, field).replace(/^\[(.*)\]$/, "$1");
  const match = listAt(document, "loadbalancer", "publicIpAddresses").find(
    (entry) => canonicalAddress(bare(entry, "privateIpAddress")) === canonicalAddress(privateIp),
  );
  return bare(match, "frontendIpAddress");
}
