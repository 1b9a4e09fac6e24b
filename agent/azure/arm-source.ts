// Azure Resource Manager as a source of facts, for VMs that can't reach IMDS. Loaded only when asked for.
import type { Arm } from "../../shared/azure/arm/arm.ts";
import { checkAccess } from "../../shared/azure/config/checks.ts";
import { parseConfig, type AzureConfig } from "../../shared/azure/config/config.ts";
import { connectAzure } from "../../shared/azure/connect.ts";
import { familyOf } from "../../shared/cidr.ts";
import { describeError, UsageError } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";
import { readUserFile } from "../../shared/user-file.ts";
import type { MetadataSource } from "../cloud.ts";
import type { Address, Facts } from "../facts.ts";
import { computeClient } from "./compute-client.ts";
import { findVm, type Vm } from "./find-vm.ts";
import { providerIdOf, topologyLabels, type Placement } from "./identity.ts";
import { at, listAt, textAt } from "./untrusted.ts";

/** All agents share the subscription's read quota. */
const RETRY_MS = { first: 1000, max: 30_000 };

interface ArmAnswer extends Placement {
  readonly id: string;
  readonly privateIp: string;
  readonly secondaryIps: readonly string[];
  readonly publicIp?: string;
  readonly publicIpError?: string;
}

/** Undefined when the file says useInstanceMetadata, which outranks the flag. */
export async function armSource(
  file: string,
  nodeName: string,
  log: Logger,
): Promise<MetadataSource<ArmAnswer> | undefined> {
  const { env } = process;
  const { config, ...read } = await parseConfig(readUserFile(file, "the cloud config"), file, env);
  if (config.useInstanceMetadata) {
    log.info(`Reading IMDS after all, because ${file} sets useInstanceMetadata`);
    return undefined;
  }
  const access = checkAccess(config, env);
  for (const warning of [...read.warnings, ...access.warnings]) log.warn(`${file}: ${warning}`);
  const problems = [...read.problems, ...access.problems];
  if (problems.length > 0) throw UsageError.listing(file, problems);

  let arm: Arm | undefined;
  let knownId: string | undefined;
  return {
    origin: "Azure Resource Manager",
    retryMs: RETRY_MS,
    async fetch(signal) {
      arm ??= (await connectAzure({ config, env, log, mayWrite: () => false, timeoutMs: 15_000 }, signal))
        .arm;
      const compute = computeClient(arm, config.subscriptionId, signal);
      const vm = await findVm({ compute, config, nodeName }, knownId);
      knownId = vm?.id;
      if (!vm) throw new Error(notFound(nodeName, config));
      return {
        id: vm.id ?? "",
        size: vm.sku?.name ?? vm.hardwareProfile?.vmSize ?? "",
        location: vm.location,
        zone: vm.zones?.[0] ?? "",
        faultDomain: String(vm.instanceView?.platformFaultDomain ?? 0),
        ...(await readAddresses(arm, vm, signal)),
      };
    },
    facts: (answer) => armFacts(answer, nodeName),
    redact: (answer) => answer,
  };
}

function notFound(nodeName: string, { resourceGroup, vmType }: AzureConfig): string {
  return `resource group ${resourceGroup} has no VM named ${nodeName}. Check --node-name, resourceGroup and vmType (${vmType})`;
}

async function readAddresses(arm: Arm, vm: Vm, signal: AbortSignal) {
  const nics = vm.networkProfile?.networkInterfaces ?? [];
  const primaryNic = primaryOf(nics, (nic) => nic.primary);
  if (!primaryNic?.id) throw new Error("the VM has no primary network interface");
  const ids = [primaryNic.id, ...nics.flatMap((nic) => (nic === primaryNic ? [] : (nic.id ?? [])))];
  const configurations = await Promise.all(
    ids.map(async (id) => listAt(await arm.get(id, signal), "properties", "ipConfigurations")),
  );
  const primary = primaryOf(configurations[0] ?? [], (entry) => at(entry, "properties", "primary"));
  const addressOf = (entry: unknown) => textAt(entry, "properties", "privateIPAddress");
  const privateIps = {
    privateIp: addressOf(primary),
    secondaryIps: configurations.flat().flatMap((entry) => (entry !== primary && addressOf(entry)) || []),
  };
  const publicId = textAt(primary, "properties", "publicIPAddress", "id");
  if (!publicId) return privateIps;
  try {
    return { ...privateIps, publicIp: textAt(await arm.get(publicId, signal), "properties", "ipAddress") };
  } catch (error) {
    return { ...privateIps, publicIpError: describeError(error) };
  }
}

function primaryOf<T>(items: readonly T[], flagged: (item: T) => unknown): T | undefined {
  return items.length === 1 ? items[0] : items.find(flagged);
}

function armFacts(answer: ArmAnswer, nodeName: string): Facts {
  const { id, privateIp, secondaryIps, publicIp, publicIpError } = answer;
  if (!familyOf(privateIp)) throw new Error("the VM's primary network interface has no private address");
  const addresses: Address[] = [
    { type: "InternalIP", address: privateIp },
    { type: "Hostname", address: nodeName },
  ];
  if (publicIp) addresses.push({ type: "ExternalIP", address: publicIp });
  const facts = { providerId: providerIdOf(id), labels: topologyLabels(answer), addresses, secondaryIps };
  if (!publicIpError) return facts;
  const incomplete = `Cannot read the public IP address, so the Node keeps any that it has: ${publicIpError}`;
  return { ...facts, unknownAddresses: [{ type: "ExternalIP" }], incomplete };
}
