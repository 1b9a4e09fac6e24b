// Whether the security group and the route table really apply to the nodes. The installer attaches them; we never do.
import { keyOf, nameOf, parseProviderId, same } from "../../../../shared/azure/resource-id.ts";
import { summarise } from "../../../../shared/text.ts";
import type { Node } from "../../../cluster/node.ts";
import type { Finding } from "../../../cloud/inspector.ts";
import type { AzureContext } from "../../context.ts";
import { resourceIdsOf } from "../../model/resource-ids.ts";
import { isManaged } from "../../model/node-vms.ts";
import { BatchReader, type MachineInterface } from "../../instances/batch-reader.ts";
import { primaryOf, type Ref, type Resource } from "../../model/resources.ts";
import { routeTableId } from "../../routes.ts";

type Subnet = Resource<{ networkSecurityGroup?: Ref; routeTable?: Ref }>;

/** Where a node is plugged in. Without a cluster, the config's subnet stands for all nodes. */
export interface Attachment {
  readonly node?: string;
  readonly nic?: MachineInterface;
  readonly subnet: Subnet;
}

export async function readAttachments(
  azure: AzureContext,
  nodes: readonly Node[],
  signal: AbortSignal,
): Promise<Attachment[]> {
  const { arm, config } = azure;
  const reader = new BatchReader(arm, signal);
  const plugs = await Promise.all(
    nodes.filter(isManaged).map(async ({ name, providerId }) => {
      const machine = parseProviderId(providerId, config.subscriptionId);
      const nic = machine && (await reader.primaryInterface(machine));
      const subnetId = primaryOf(nic?.properties.ipConfigurations)?.properties.subnet?.id;
      return subnetId ? [{ node: name, nic, subnetId }] : [];
    }),
  );
  const named =
    config.vnetName && config.subnetName
      ? [{ subnetId: resourceIdsOf(config).subnet(config.subnetName) }]
      : [];
  const places = plugs.flat().length > 0 ? plugs.flat() : named;
  const found = await Promise.all(
    [...Map.groupBy(places, ({ subnetId }) => keyOf(subnetId)).values()].map(async (group) => {
      const subnet = await arm.get<Subnet>(group[0]?.subnetId ?? "", signal);
      return subnet ? group.map((place) => ({ ...place, subnet })) : [];
    }),
  );
  return found.flat();
}

/** The IDs of the security groups that traffic to a node has to pass. */
function guardsOf({ nic, subnet }: Attachment): string[] {
  return [subnet, nic].flatMap((holder) => holder?.properties.networkSecurityGroup?.id ?? []);
}

const subnetsOf = (attachments: readonly Attachment[]): string =>
  summarise([...new Set(attachments.map(({ subnet }) => subnet.name))]);

const nodesOf = (attachments: readonly Attachment[]): string =>
  summarise(attachments.flatMap(({ node }) => node ?? []));

const attachCommand = ({ subnet }: Attachment, option: string): string =>
  `az network vnet subnet update --ids ${subnet.id} ${option}`;

export function checkSecurityGroup({ config }: AzureContext, attachments: readonly Attachment[]): Finding[] {
  const check = "security-group-attached";
  const id = resourceIdsOf(config).securityGroup;
  const subject = `Security group ${config.securityGroupName}`;
  const bare = attachments.filter((item) => !guardsOf(item).some((guard) => same(guard, id)));
  const others = [
    ...new Set(
      attachments
        .flatMap(guardsOf)
        .filter((guard) => !same(guard, id))
        .map(nameOf),
    ),
  ];
  const findings: Finding[] = [];
  if (bare[0]) {
    const nics = bare[0].nic
      ? `nor to the NICs of ${nodesOf(bare)}`
      : "and without Nodes no NIC could be checked";
    findings.push({
      check,
      severity: bare[0].nic ? "error" : "warning",
      message: `${subject} is not attached to subnet ${subnetsOf(bare)}, ${nics}. Its rules have no effect there`,
      remedy: `Set securityGroupName to the group in use, or attach it: ${attachCommand(bare[0], `--network-security-group ${id}`)}`,
    });
  }
  if (others.length > 0) {
    findings.push({
      check,
      severity: "warning",
      message: `Traffic to the nodes also passes security group ${summarise(others)}, which the controller does not manage`,
      remedy: "Allow the Services' ports there yourself, or detach it",
    });
  }
  return findings.length > 0
    ? findings
    : [{ check, severity: "ok", message: `${subject} applies to the nodes` }];
}

export function checkRouteTable(azure: AzureContext, attachments: readonly Attachment[]): Finding[] {
  const check = "route-table-attached";
  const id = routeTableId(azure);
  const subject = `Route table ${azure.config.routeTableName}`;
  const bare = attachments.filter(({ subnet }) => !same(subnet.properties.routeTable?.id, id));
  const dropping = attachments.filter(({ nic }) => nic?.properties.enableIPForwarding === false);
  const findings: Finding[] = [];
  if (bare[0]) {
    findings.push({
      check,
      severity: "error",
      message: `${subject} is not attached to subnet ${subnetsOf(bare)}, so pods cannot reach pods on other nodes`,
      remedy: `Set routeTableName to the table in use, or attach it: ${attachCommand(bare[0], `--route-table ${id}`)}`,
    });
  }
  if (dropping.length > 0) {
    findings.push({
      check: "ip-forwarding",
      severity: "error",
      message: `IP forwarding is off on the NICs of ${nodesOf(dropping)}, so Azure drops their pods' traffic`,
      remedy: "Set enableIPForwarding on each NIC, or in its scale set's model",
    });
  }
  return findings.length > 0
    ? findings
    : [{ check, severity: "ok", message: `${subject} applies to the nodes` }];
}
