// What one OUTSCALE account holds, in the API's own shapes, and builders for what a user would have made.

export const REGION = "eu-west-2";

export type Account = ReturnType<typeof createAccount>;

/** A refusal by the simulated cloud. */
export class Refusal extends Error {
  readonly status: number;
  readonly code: string;
  readonly retryAfter: string | undefined;

  constructor(status: number, code: string, message: string, retryAfter?: string) {
    super(message);
    this.retryAfter = retryAfter;
    this.status = status;
    this.code = code;
  }
}

export const toTags = (tags: object) => Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));
export const tagsOf = ({ Tags }) => Object.fromEntries(Tags.map(({ Key, Value }) => [Key, Value]));

/** A cluster's Net with tagged subnets and node security groups, and no VMs yet. */
export function createAccount(clusterId: string, now = () => Date.now()) {
  let serial = 0;
  const clusterTag = { [`OscK8sClusterID/${clusterId}`]: "owned" };

  const account = {
    clusterTag,
    now,
    vms: [],
    subnets: [],
    routeTables: [],
    publicIps: [],
    /** Each inbound rule has one source. Replies merge the rules of a port range, as the cloud does. */
    groups: [],
    balancers: [],
    /** By load balancer name: what only the ELB-compatible API shows. */
    extras: {},
    /** Security groups that a deleted load balancer still holds, with the time at which it lets go. */
    lingering: {},
    /** How long a new load balancer has no address, and a deleted one is listed and then holds its security groups. */
    delays: { addressMs: 0, deleteMs: 0, releaseMs: 0 },

    finishDeletions() {
      for (const balancer of account.balancers.filter(({ State }) => State === "deleting")) {
        const { LoadBalancerName: name, PublicIp, SecurityGroups } = balancer;
        if (!(account.extras[name].goneAt <= now())) continue;
        account.balancers.splice(account.balancers.indexOf(balancer), 1);
        delete account.extras[name];
        delete account.publicIps.find((ip) => ip.PublicIp === PublicIp)?.LinkPublicIpId;
        for (const id of SecurityGroups) account.lingering[id] = now() + account.delays.releaseMs;
      }
    },

    nextNumber: () => ++serial,
    newId: (prefix: string) => `${prefix}-${(0x10000000 + ++serial).toString(16)}`,
    group: (idOrName: string) =>
      account.groups.find(
        (group) => group.SecurityGroupId === idOrName || group.SecurityGroupName === idOrName,
      ),
    balancer: (name: string) => account.balancers.find((balancer) => balancer.LoadBalancerName === name),

    addSubnet(id: string, { net = "net-foo", subregion = `${REGION}a`, tags = clusterTag as object } = {}) {
      const subnet = {
        SubnetId: id,
        NetId: net,
        SubregionName: subregion,
        IpRange: `10.0.${account.subnets.length}.0/24`,
        State: "available",
        AvailableIpsCount: 251,
        MapPublicIpOnLaunch: false,
        Tags: toTags(tags),
      };
      account.subnets.push(subnet);
      return subnet;
    },

    /** `target` is an internet service ("igw-...") or a NAT service. With no subnets, it is the main table. */
    addRouteTable(target: string, subnets: string[] = [], net = "net-foo") {
      const via = target.startsWith("igw-") ? { GatewayId: target } : { NatServiceId: target };
      account.routeTables.push({
        RouteTableId: account.newId("rtb"),
        NetId: net,
        LinkRouteTables: subnets.length
          ? subnets.map((SubnetId) => ({ SubnetId, Main: false }))
          : [{ Main: true }],
        Routes: [{ DestinationIpRange: "0.0.0.0/0", ...via }],
        Tags: [],
      });
    },

    addGroup(id: string, { name = id, net = "net-foo", tags = {} as object, description = id } = {}) {
      const group = {
        SecurityGroupId: id,
        SecurityGroupName: name,
        Description: description,
        NetId: net,
        Tags: toTags(tags),
        InboundRules: [],
      };
      account.groups.push(group);
      return group;
    },

    /** `source` is a range or a security group's ID. */
    addRule(groupId: string, source: string, from: number, to = from, protocol = "tcp") {
      account.group(groupId).InboundRules.push({ protocol, from, to, source });
    },

    /** A group's rules as sorted text, such as "tcp 80 0.0.0.0/0". */
    rules: (idOrName: string) =>
      account
        .group(idOrName)
        .InboundRules.map(({ protocol, from, to, source }) =>
          [protocol, from === to ? from : `${from}-${to}`, source].join(" "),
        )
        .sort(),

    addPublicIp(address: string, { id = account.newId("eipalloc"), pool = "", linked = false } = {}) {
      const ip = {
        PublicIpId: id,
        PublicIp: address,
        Tags: toTags(pool ? { OscK8sIPPool: pool } : {}),
        ...(linked && { LinkPublicIpId: account.newId("eipassoc") }),
      };
      account.publicIps.push(ip);
      return ip;
    },

    addVm({
      id = account.newId("i"),
      ip = `10.0.${Math.floor(account.vms.length / 200)}.${10 + (account.vms.length % 200)}`,
      dnsName = `ip-${ip.replaceAll(".", "-")}.${REGION}.compute.internal`,
      subnet = "subnet-nodes",
      groups = ["sg-worker", "sg-node"],
      tags = { ...clusterTag, "OscK8sRole/worker": "" } as object,
      publicIp = "",
    } = {}) {
      const { NetId, SubregionName } = account.subnets.find(({ SubnetId }) => SubnetId === subnet);
      const vm = {
        VmId: id,
        VmType: "tinav3.c1r1p1",
        State: "running",
        NetId,
        SubnetId: subnet,
        Placement: { SubregionName },
        PrivateIp: ip,
        PrivateDnsName: dnsName,
        ...(publicIp && { PublicIp: publicIp, PublicDnsName: `ows-${publicIp}.${REGION}.compute.test` }),
        Nics: [
          {
            State: "in-use",
            MacAddress: "aa:00:00:00:00:01",
            NetId,
            SubnetId: subnet,
            LinkNic: { DeviceNumber: 0 },
            PrivateIps: [{ PrivateIp: ip, IsPrimary: true }],
          },
        ],
        SecurityGroups: groups.map((SecurityGroupId) => ({ SecurityGroupId })),
        Tags: toTags(tags),
      };
      account.vms.push(vm);
      return vm;
    },
  };

  const withRoles = (...roles) => ({
    tags: { ...clusterTag, ...Object.fromEntries(roles.map((role) => [`OscK8sRole/${role}`, ""])) },
  });
  account.addSubnet("subnet-nodes");
  account.addSubnet("subnet-service", withRoles("service"));
  account.addSubnet("subnet-service.internal", withRoles("service.internal"));
  account.addRouteTable("igw-foo", ["subnet-service"]);
  account.addGroup("sg-worker", withRoles("worker"));
  account.addGroup("sg-controlplane", withRoles("controlplane"));
  account.addGroup("sg-node", withRoles("worker", "controlplane"));
  return account;
}
