// The OUTSCALE API's operations. Each checks everything before it changes anything.
import { REGION, Refusal, tagsOf, toTags, type Account } from "./account.ts";

const PROTOCOLS = ["HTTP", "HTTPS", "TCP", "SSL"];

const invalid = (text) => new Refusal(400, "4045", text);
const conflict = (code, text) => new Refusal(409, code, text);

/** As recorded from the real cloud. The rest get the first code of the range. */
const NOT_FOUND = {
  "security group": "5020",
  "load balancer": "5030",
  subnet: "5057",
  VM: "5063",
  Net: "5065",
};
const ACCOUNT_ID = "012345678910";

function found(item, kind, name = "") {
  if (!item) throw new Refusal(400, NOT_FOUND[kind] ?? "5000", `The ${kind} ${name} does not exist.`);
  return item;
}

function check(condition, text) {
  if (!condition) throw invalid(text);
}

const between = (value, low, high) => value >= low && value <= high;

/** An empty list of values filters nothing, which is how a careless `VmIds: []` matches every VM. */
function select(items, filters = {}, fields) {
  const readers = {
    TagKeys: ({ Tags }) => Tags.map(({ Key }) => Key),
    TagValues: ({ Tags }) => Tags.map(({ Value }) => Value),
    NetIds: "NetId",
    ...fields,
  };
  return Object.entries(filters).reduce((kept, [name, values]) => {
    const read = readers[name];
    check(read, `The simulator has no filter ${name}.`);
    const wanted = new Set(values);
    if (wanted.size === 0) return kept;
    return kept.filter((item) =>
      typeof read === "string" ? wanted.has(item[read]) : read(item).some((value) => wanted.has(value)),
    );
  }, items);
}

function showGroup(group) {
  const kindOf = ({ protocol, from, to, source }) => `${protocol} ${from} ${to} ${source.includes("/")}`;
  const InboundRules = [...Map.groupBy(group.InboundRules, kindOf).values()].map((rules, at) => {
    const sources = rules.map(({ source }) => source);
    return {
      SecurityGroupRuleId: `sgr-${at + 1}`,
      IpProtocol: rules[0].protocol,
      FromPortRange: rules[0].from,
      ToPortRange: rules[0].to,
      ...(sources[0].includes("/")
        ? { IpRanges: sources }
        : { SecurityGroupsMembers: sources.map((id) => ({ AccountId: ACCOUNT_ID, SecurityGroupId: id })) }),
    };
  });
  const everywhere = { IpProtocol: "-1", FromPortRange: -1, ToPortRange: -1, IpRanges: ["0.0.0.0/0"] };
  return {
    ...group,
    AccountId: ACCOUNT_ID,
    InboundRules,
    OutboundRules: [{ SecurityGroupRuleId: "sgr-0", ...everywhere }],
  };
}

export function oapiOperations(account: Account) {
  const groupOf = (id) =>
    found(
      account.groups.find(({ SecurityGroupId }) => SecurityGroupId === id),
      "security group",
      id,
    );
  const balancerOf = (name) => found(account.balancer(name), "load balancer", name);

  /** The reply to a creation has no private IP yet. */
  function showBalancer(balancer, { isNew = false } = {}) {
    const { DnsName, PublicIp, PrivateIp, ...rest } = balancer;
    const { addressAt, attributes } = account.extras[balancer.LoadBalancerName];
    const SecurityGroupName = account.group(balancer.SecurityGroups[0])?.SecurityGroupName;
    return {
      AccessLog: { IsEnabled: attributes.AccessLog.Enabled === "true", PublicationInterval: 60 },
      ApplicationStickyCookiePolicies: [],
      LoadBalancerStickyCookiePolicies: [],
      BackendIps: [],
      SecuredCookies: false,
      SourceSecurityGroup: { SecurityGroupAccountId: ACCOUNT_ID, SecurityGroupName },
      ...rest,
      ...(account.now() >= addressAt || rest.State === "deleting"
        ? { DnsName, PublicIp, ...(!isNew && { PrivateIp }) }
        : { State: "provisioning" }),
    };
  }

  function rulesOf({ Flow, IpRange, Rules: given, ...single }) {
    const Rules = given ?? (IpRange && [{ ...single, IpRanges: [IpRange] }]);
    check(Flow === "Inbound" && Rules?.length > 0, "Inbound rules are required.");
    return Rules.flatMap(({ IpProtocol: protocol, FromPortRange: from, ToPortRange: to, ...sources }) => {
      const ranges = sources.IpRanges ?? [];
      const members = (sources.SecurityGroupsMembers ?? []).map(({ SecurityGroupId }) => SecurityGroupId);
      check(ranges.length + members.length > 0, "A rule needs a source.");
      check(protocol !== "tcp" || (between(from, 1, to) && to <= 65535), "Bad port range.");
      for (const range of ranges)
        check(/^(\d{1,3}\.){3}\d{1,3}\/\d{1,2}$/.test(range), `Bad range ${range}.`);
      members.forEach(groupOf);
      return [...ranges, ...members].map((source) => ({ protocol, from, to, source }));
    });
  }
  const ruleKey = ({ protocol, from, to, source }) => `${protocol} ${from} ${to} ${source}`;

  function checkCertificate(orn) {
    check(/^orn:.*:server-certificate\//.test(orn), "A secure listener needs a certificate.");
    found(!orn.endsWith("/missing"), "certificate", orn);
  }

  function withListeners(existing, added) {
    check(added.length > 0, "Listeners are required.");
    for (const { LoadBalancerProtocol: front, BackendProtocol: back, ...listener } of added) {
      check(PROTOCOLS.includes(front) && PROTOCOLS.includes(back), "Bad protocol.");
      check(between(listener.BackendPort, 1, 65535), "Bad backend port.");
      if (front === "HTTPS" || front === "SSL") checkCertificate(listener.ServerCertificateId);
      else check(!listener.ServerCertificateId, "A plain listener takes no certificate.");
    }
    const all = [...existing, ...added];
    if (new Set(all.map(({ LoadBalancerPort }) => LoadBalancerPort)).size < all.length) {
      throw conflict("9013", "A listener already exists on this port.");
    }
    return all;
  }

  return {
    ReadVms({ Filters }) {
      for (const id of Filters?.VmIds ?? []) {
        if (!id.startsWith("i-")) throw new Refusal(400, "4104", `${id} has the wrong prefix.`);
        // Tests may use shorter IDs, such as i-foo.
        if (id.length > 10) throw new Refusal(400, "4105", `${id} has the wrong length.`);
      }
      return { Vms: select(account.vms, Filters, { VmIds: "VmId" }) };
    },
    ReadSubnets: ({ Filters }) => ({ Subnets: select(account.subnets, Filters, { SubnetIds: "SubnetId" }) }),
    ReadRouteTables: ({ Filters }) => ({
      RouteTables: select(account.routeTables, Filters, { RouteTableIds: "RouteTableId" }),
    }),
    ReadPublicIps: ({ Filters }) => ({
      PublicIps: select(account.publicIps, Filters, { PublicIpIds: "PublicIpId" }),
    }),
    ReadSecurityGroups: ({ Filters }) => ({
      SecurityGroups: select(account.groups, Filters, {
        SecurityGroupIds: "SecurityGroupId",
        SecurityGroupNames: "SecurityGroupName",
      }).map(showGroup),
    }),
    ReadLoadBalancers: ({ Filters }) => ({
      LoadBalancers: select(account.balancers, Filters, { LoadBalancerNames: "LoadBalancerName" }).map(
        (balancer) => showBalancer(balancer),
      ),
    }),

    CreateSecurityGroup({ SecurityGroupName: name, Description: description, NetId: net }) {
      found(
        account.subnets.some(({ NetId }) => NetId === net),
        "Net",
        net,
      );
      if (account.groups.some((group) => group.SecurityGroupName === name && group.NetId === net)) {
        throw conflict("9008", `The security group ${name} already exists.`);
      }
      return { SecurityGroup: showGroup(account.addGroup(account.newId("sg"), { name, net, description })) };
    },

    DeleteSecurityGroup({ SecurityGroupId: id }) {
      const group = groupOf(id);
      if (
        account.lingering[id] > account.now() ||
        account.balancers.some(({ SecurityGroups }) => SecurityGroups.includes(id)) ||
        account.vms.some(({ SecurityGroups }) => SecurityGroups.some((one) => one.SecurityGroupId === id)) ||
        account.groups.some((other) => other !== group && other.InboundRules.some((r) => r.source === id))
      ) {
        throw conflict("9085", "");
      }
      account.groups.splice(account.groups.indexOf(group), 1);
      return {};
    },

    CreateSecurityGroupRule(request) {
      const group = groupOf(request.SecurityGroupId);
      const all = [...group.InboundRules, ...rulesOf(request)];
      if (new Set(all.map(ruleKey)).size < all.length) throw conflict("9005", "The rule already exists.");
      group.InboundRules = all;
      return { SecurityGroup: showGroup(group) };
    },

    DeleteSecurityGroupRule(request) {
      const group = groupOf(request.SecurityGroupId);
      const doomed = new Set(rulesOf(request).map(ruleKey));
      const kept = group.InboundRules.filter((rule) => !doomed.has(ruleKey(rule)));
      found(group.InboundRules.length - kept.length === doomed.size, "rule");
      group.InboundRules = kept;
      return { SecurityGroup: showGroup(group) };
    },

    CreateTags({ ResourceIds, Tags }) {
      for (const { Key, Value } of Tags)
        check(between(Key.length, 1, 255) && Value.length <= 255, "Bad tag.");
      const vmOf = (id) =>
        found(
          account.vms.find(({ VmId }) => VmId === id),
          "VM",
          id,
        );
      for (const group of ResourceIds.map((id) => (id.startsWith("i-") ? vmOf(id) : groupOf(id)))) {
        group.Tags = toTags({ ...tagsOf(group), ...tagsOf({ Tags }) });
      }
      return {};
    },

    CreateLoadBalancer({ LoadBalancerName: name, LoadBalancerType = "internet-facing", ...request }) {
      const { Subnets, SecurityGroups, Tags = [], PublicIp } = request;
      const internal = LoadBalancerType === "internal";
      check(/^(?!-)[a-zA-Z0-9-]{1,32}(?<!-)$/.test(name), "Bad load balancer name.");
      check(Subnets?.length === 1, "One subnet is required.");
      check(!(internal && PublicIp), "An internal load balancer takes no public IP.");
      for (const { Key, Value } of Tags)
        check(between(Key.length, 1, 255) && Value.length <= 255, "Bad tag.");
      if (account.balancer(name)) throw conflict("9013", `The load balancer ${name} already exists.`);
      const { NetId, SubregionName } = found(
        account.subnets.find(({ SubnetId }) => SubnetId === Subnets[0]),
        "subnet",
        Subnets[0],
      );
      check(SecurityGroups?.length > 0, "A security group is required.");
      for (const id of SecurityGroups) check(groupOf(id).NetId === NetId, `${id} is in another Net.`);
      const Listeners = withListeners([], request.Listeners);
      if (PublicIp) {
        const ip = found(
          account.publicIps.find((item) => item.PublicIp === PublicIp),
          "public IP",
          PublicIp,
        );
        if (ip.LinkPublicIpId) throw conflict("9029", `The public IP ${PublicIp} is in use.`);
        ip.LinkPublicIpId = account.newId("eipassoc");
      }
      const number = account.nextNumber();
      const balancer = {
        LoadBalancerName: name,
        LoadBalancerType,
        State: "active",
        DnsName: `${internal ? "internal-" : ""}${name}-${number}.${REGION}.lbu.test`,
        ...(!internal && {
          PublicIp: PublicIp ?? `198.${18 + (number >> 16)}.${(number >> 8) & 255}.${number & 255}`,
        }),
        ...(internal && { PrivateIp: `10.9.${(number >> 8) & 255}.${number & 255}` }),
        NetId,
        Subnets,
        SubregionNames: [SubregionName],
        SecurityGroups,
        Listeners,
        BackendVmIds: [],
        HealthCheck: {
          Protocol: "TCP",
          Port: Listeners[0].BackendPort,
          CheckInterval: 30,
          Timeout: 5,
          HealthyThreshold: 10,
          UnhealthyThreshold: 2,
        },
        Tags,
      };
      account.balancers.push(balancer);
      account.extras[name] = {
        addressAt: account.now() + account.delays.addressMs,
        policies: [],
        backendPolicies: {},
        attributes: {
          AccessLog: { Enabled: "false" },
          ConnectionDraining: { Enabled: "false", Timeout: "300" },
          ConnectionSettings: { IdleTimeout: "60" },
        },
      };
      return { LoadBalancer: showBalancer(balancer, { isNew: true }) };
    },

    UpdateLoadBalancer({ LoadBalancerName, HealthCheck: health, ServerCertificateId, LoadBalancerPort }) {
      const balancer = balancerOf(LoadBalancerName);
      check(!health !== !ServerCertificateId, "Exactly one attribute is required.");
      if (health) {
        check(PROTOCOLS.includes(health.Protocol) && between(health.Port, 1, 65535), "Bad target.");
        check(between(health.CheckInterval, 5, 600) && between(health.Timeout, 2, 60), "Bad timing.");
        check(
          between(health.HealthyThreshold, 2, 10) && between(health.UnhealthyThreshold, 2, 10),
          "Bad count.",
        );
        check(health.Timeout <= health.CheckInterval, "The timeout must not exceed the interval.");
        check(!health.Path || health.Protocol.startsWith("HTTP"), "Only HTTP checks have a path.");
        balancer.HealthCheck = health;
      } else {
        const listener = balancer.Listeners.find((item) => item.LoadBalancerPort === LoadBalancerPort);
        check(listener?.ServerCertificateId, "LoadBalancerPort must name a secure listener.");
        checkCertificate(ServerCertificateId);
        listener.ServerCertificateId = ServerCertificateId;
      }
      return { LoadBalancer: showBalancer(balancer) };
    },

    DeleteLoadBalancer({ LoadBalancerName }) {
      const balancer = balancerOf(LoadBalancerName);
      balancer.State = "deleting";
      account.extras[LoadBalancerName].goneAt ??= account.now() + account.delays.deleteMs;
      const reply = { LoadBalancer: showBalancer(balancer) };
      account.finishDeletions();
      return reply;
    },

    CreateLoadBalancerListeners({ LoadBalancerName, Listeners }) {
      const balancer = balancerOf(LoadBalancerName);
      balancer.Listeners = withListeners(balancer.Listeners, Listeners);
      return { LoadBalancer: showBalancer(balancer) };
    },

    DeleteLoadBalancerListeners({ LoadBalancerName, LoadBalancerPorts: ports }) {
      const balancer = balancerOf(LoadBalancerName);
      const kept = balancer.Listeners.filter(({ LoadBalancerPort }) => !ports.includes(LoadBalancerPort));
      found(ports.length > 0 && balancer.Listeners.length - kept.length === ports.length, "listener");
      balancer.Listeners = kept;
      return { LoadBalancer: showBalancer(balancer) };
    },

    RegisterVmsInLoadBalancer({ LoadBalancerName, BackendVmIds: ids }) {
      const balancer = balancerOf(LoadBalancerName);
      const vms = new Map(select(account.vms, { ids }, { ids: "VmId" }).map((vm) => [vm.VmId, vm]));
      check(ids.length > 0, "VMs are required.");
      for (const id of ids) {
        found(vms.has(id) && vms.get(id).State !== "terminated", "VM", id);
        check(vms.get(id).NetId === balancer.NetId, `The VM ${id} is in another Net.`);
      }
      balancer.BackendVmIds = [...new Set([...balancer.BackendVmIds, ...ids])];
      return {};
    },

    DeregisterVmsInLoadBalancer({ LoadBalancerName, BackendVmIds: ids }) {
      const balancer = balancerOf(LoadBalancerName);
      check(ids.length > 0, "VMs are required.");
      balancer.BackendVmIds = balancer.BackendVmIds.filter((id) => !ids.includes(id));
      return {};
    },
  };
}
