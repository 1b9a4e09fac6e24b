// Complete lists, parsed at the edge. Each either has every page or throws.
import { z } from "zod";
import { isKind, NetworkError } from "./errors.ts";
import type {
  Attributes,
  BackendPolicies,
  LoadBalancer,
  Group,
  PublicIp,
  RouteTable,
  Subnet,
  Vm,
} from "./resources.ts";
import type { Transport } from "./transport.ts";

const PAGE_SIZE = 1000;
const IDS_PER_CALL = 500;
const USUAL_VM_ID = /^i-[\da-f]{8}$/;
/** An ID with a wrong prefix, and one of a wrong length. */
const BAD_ID = ["4104", "4105"];
const PROTOCOLS: Readonly<Record<string, string>> = { "1": "icmp", "6": "tcp", "17": "udp" };

const or = <T>(schema: z.ZodType<T>, absent: T) => schema.nullish().transform((value) => value ?? absent);
const text = or(z.string(), "");
const upper = text.transform((value) => value.toUpperCase());
const number = or(z.number(), 0);
const list = <T>(item: z.ZodType<T>) => or(z.array(item), []);
const tags = list(z.object({ Key: z.string(), Value: text })).transform((pairs) =>
  Object.fromEntries(pairs.map(({ Key, Value }) => [Key, Value])),
);
const groupIds = list(z.object({ SecurityGroupId: text }).transform((item) => item.SecurityGroupId));

const vm = z
  .object({
    VmId: z.string(),
    State: text,
    VmType: text,
    Placement: z.object({ SubregionName: text }).nullish(),
    NetId: text,
    SubnetId: text,
    PrivateDnsName: text,
    PublicIp: text,
    PublicDnsName: text,
    SecurityGroups: groupIds,
    Tags: tags,
  })
  .transform((raw): Vm => ({
    id: raw.VmId,
    state: raw.State,
    type: raw.VmType,
    subregion: raw.Placement?.SubregionName ?? "",
    netId: raw.NetId,
    subnetId: raw.SubnetId,
    privateDnsName: raw.PrivateDnsName,
    publicIp: raw.PublicIp,
    publicDnsName: raw.PublicDnsName,
    groupIds: raw.SecurityGroups,
    tags: raw.Tags,
  }));

const subnet = z
  .object({ SubnetId: z.string(), NetId: text, SubregionName: text, IpRange: text, Tags: tags })
  .transform((raw): Subnet => ({
    id: raw.SubnetId,
    netId: raw.NetId,
    subregion: raw.SubregionName,
    range: raw.IpRange,
    tags: raw.Tags,
  }));

const routeTable = z
  .object({
    NetId: text,
    LinkRouteTables: list(z.object({ Main: z.boolean().nullish(), SubnetId: text })),
    Routes: list(z.object({ GatewayId: text })),
  })
  .transform((raw): RouteTable => ({
    netId: raw.NetId,
    main: raw.LinkRouteTables.some((link) => link.Main),
    subnetIds: raw.LinkRouteTables.map((link) => link.SubnetId),
    reachesInternet: raw.Routes.some((route) => route.GatewayId.startsWith("igw-")),
  }));

const publicIp = z
  .object({ PublicIpId: z.string(), PublicIp: z.string(), LinkPublicIpId: text, Tags: tags })
  .transform((raw): PublicIp => ({
    id: raw.PublicIpId,
    address: raw.PublicIp,
    linked: raw.LinkPublicIpId !== "",
    tags: raw.Tags,
  }));

const rules = z
  .object({
    IpProtocol: text,
    FromPortRange: or(z.number(), -1),
    ToPortRange: or(z.number(), -1),
    IpRanges: list(z.string()),
    SecurityGroupsMembers: groupIds,
  })
  .transform((raw) =>
    [...raw.IpRanges, ...raw.SecurityGroupsMembers].map((source) => ({
      protocol: PROTOCOLS[raw.IpProtocol] ?? raw.IpProtocol.toLowerCase(),
      ...(raw.IpProtocol in PROTOCOLS && { protocolNumber: raw.IpProtocol }),
      from: raw.FromPortRange,
      to: raw.ToPortRange,
      source,
    })),
  );

export const group = z
  .object({
    SecurityGroupId: z.string(),
    SecurityGroupName: text,
    Description: text,
    NetId: text,
    InboundRules: list(rules),
    Tags: tags,
  })
  .transform((raw): Group => ({
    id: raw.SecurityGroupId,
    name: raw.SecurityGroupName,
    description: raw.Description,
    netId: raw.NetId,
    rules: raw.InboundRules.flat(),
    tags: raw.Tags,
  }));

const listener = z
  .object({
    LoadBalancerPort: number,
    LoadBalancerProtocol: upper,
    BackendPort: number,
    BackendProtocol: upper,
    ServerCertificateId: text,
  })
  .transform((raw) => ({
    port: raw.LoadBalancerPort,
    protocol: raw.LoadBalancerProtocol,
    backendPort: raw.BackendPort,
    backendProtocol: raw.BackendProtocol,
    certificate: raw.ServerCertificateId,
  }));

const healthCheck = z
  .object({
    Protocol: upper,
    Port: number,
    Path: text,
    CheckInterval: number,
    Timeout: number,
    HealthyThreshold: number,
    UnhealthyThreshold: number,
  })
  .transform((raw) => ({
    protocol: raw.Protocol,
    port: raw.Port,
    path: raw.Path,
    interval: raw.CheckInterval,
    timeout: raw.Timeout,
    healthyThreshold: raw.HealthyThreshold,
    unhealthyThreshold: raw.UnhealthyThreshold,
  }));

export const loadBalancer = z
  .object({
    LoadBalancerName: z.string(),
    LoadBalancerType: text,
    State: text,
    DnsName: text,
    PublicIp: text,
    PrivateIp: text,
    NetId: text,
    Subnets: list(z.string()),
    SecurityGroups: list(z.string()),
    Listeners: list(listener),
    HealthCheck: healthCheck.nullish(),
    BackendVmIds: list(z.string()),
    Tags: tags,
  })
  .transform((raw): LoadBalancer[] =>
    raw.State === "deleted"
      ? []
      : [
          {
            name: raw.LoadBalancerName,
            internal: raw.LoadBalancerType === "internal",
            state: raw.State,
            deleting: raw.State === "deleting",
            dnsName: raw.DnsName.toLowerCase(),
            publicIp: raw.PublicIp,
            privateIp: raw.PrivateIp,
            netId: raw.NetId,
            subnetIds: raw.Subnets,
            groupIds: raw.SecurityGroups,
            listeners: raw.Listeners,
            healthCheck: raw.HealthCheck ?? undefined,
            vmIds: raw.BackendVmIds,
            tags: raw.Tags,
          },
        ],
  );

/** An empty XML element reads as "". */
const members = <T>(item: z.ZodType<T>) =>
  z.union([
    z.object({ member: z.array(item) }).transform(({ member }) => member),
    z
      .literal("")
      .optional()
      .transform((): T[] => []),
  ]);

const elbResult = <T>(action: string, result: z.ZodType<T>) =>
  z
    .object({ [`${action}Response`]: z.object({ [`${action}Result`]: result }) })
    .transform((reply) => reply[`${action}Response`]?.[`${action}Result`] as T);

const descriptions = elbResult(
  "DescribeLoadBalancers",
  z
    .object({
      NextMarker: text,
      LoadBalancerDescriptions: members(
        z.object({
          LoadBalancerName: z.string(),
          BackendServerDescriptions: members(
            z.object({ InstancePort: z.coerce.number(), PolicyNames: members(z.string()) }),
          ),
        }),
      ),
    })
    .transform(({ NextMarker, LoadBalancerDescriptions }) => ({
      next: NextMarker,
      items: LoadBalancerDescriptions,
    })),
);

const attributes = elbResult(
  "DescribeLoadBalancerAttributes",
  z.object({
    LoadBalancerAttributes: z.record(z.string(), z.record(z.string(), z.unknown()).catch({})),
  }),
);

/** Without the response context, a missing list is some other server's reply and not an empty one. */
function pageOf<T>(name: string, item: z.ZodType<T>) {
  return z
    .object({ ResponseContext: z.object({}), NextPageToken: text, [name]: list(item) })
    .transform((reply) => ({ next: reply.NextPageToken as string, items: reply[name] as T[] }));
}

const PAGES = {
  Vms: pageOf("Vms", vm),
  Subnets: pageOf("Subnets", subnet),
  RouteTables: pageOf("RouteTables", routeTable),
  PublicIps: pageOf("PublicIps", publicIp),
  SecurityGroups: pageOf("SecurityGroups", group),
  LoadBalancers: pageOf("LoadBalancers", loadBalancer),
};

interface Page<T> {
  readonly items: T[];
  readonly next: string;
}

/** Only the absence of a token ends a list: a page may be empty and still lead on. */
async function allPages<T>(operation: string, read: (token: string) => Promise<Page<T>>): Promise<T[]> {
  const pages: T[][] = [];
  let token = "";
  for (let emptyPages = 0; emptyPages < 20;) {
    const { items, next } = await read(token);
    pages.push(items);
    if (!next) return pages.flat();
    emptyPages = items.length === 0 || next === token ? emptyPages + 1 : 0;
    token = next;
  }
  throw new NetworkError(`The pages of ${operation} never end.`);
}

export interface VmList {
  readonly vms: readonly Vm[];
  /** By ID, why the API would not look it up. Nothing is known of such a VM, not even that it is absent. */
  readonly refused: ReadonlyMap<string, string>;
}

export class Reads {
  readonly #transport: Transport;
  /** IDs of a form that the API refuses, with its reason. */
  readonly #malformed = new Map<string, string>();

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Tries the credentials, and reads nothing. */
  async signIn(signal: AbortSignal): Promise<void> {
    await this.#transport.oapi(
      { operation: "ReadVms", effect: "read", reply: PAGES.Vms },
      { DryRun: true },
      signal,
    );
  }

  /** One bad ID fails a whole call, so a refused call is split until the culprits stand alone. */
  async vmsById(ids: readonly string[], signal: AbortSignal): Promise<VmList> {
    const refused = new Map<string, string>();
    const read = async (VmIds: readonly string[]): Promise<Vm[]> => {
      try {
        return await this.#list("ReadVms", PAGES.Vms, { VmIds }, signal);
      } catch (error) {
        if (!isKind(error, "invalid") || !/^4\d{3}$/.test(error.code)) throw error;
        const usual = VmIds.every((id) => USUAL_VM_ID.test(id));
        if (usual && !BAD_ID.includes(error.code)) throw error;
        const parts = Map.groupBy(VmIds, (id, at) => (usual ? at % 2 : id.replace(/[\da-f]/g, "0")));
        if (parts.size > 1) return (await Promise.all(parts.values().map(read))).flat();
        for (const id of VmIds) (usual ? refused : this.#malformed).set(id, error.message);
        return [];
      }
    };
    // No IDs means no call: the API would take an empty filter for every VM.
    const fresh = new Set(ids).difference(this.#malformed);
    const chunks = Map.groupBy(fresh, (_, at) => Math.floor(at / IDS_PER_CALL));
    const vms = (await Promise.all(chunks.values().map(read))).flat();
    const known = [...this.#malformed].filter(([id]) => ids.includes(id));
    return { vms, refused: new Map([...refused, ...known]) };
  }

  vms(tagKeys: readonly string[] | undefined, signal: AbortSignal): Promise<Vm[]> {
    return this.#list("ReadVms", PAGES.Vms, tagKeys && { TagKeys: tagKeys }, signal);
  }

  accountVms(signal: AbortSignal): Promise<Vm[]> {
    return this.vms(undefined, signal);
  }

  subnets(signal: AbortSignal): Promise<Subnet[]> {
    return this.#list("ReadSubnets", PAGES.Subnets, undefined, signal);
  }

  routeTables(signal: AbortSignal): Promise<RouteTable[]> {
    return this.#list("ReadRouteTables", PAGES.RouteTables, undefined, signal);
  }

  publicIps(signal: AbortSignal): Promise<PublicIp[]> {
    return this.#list("ReadPublicIps", PAGES.PublicIps, undefined, signal);
  }

  groups(signal: AbortSignal): Promise<Group[]> {
    return this.#list("ReadSecurityGroups", PAGES.SecurityGroups, undefined, signal);
  }

  async loadBalancers(signal: AbortSignal): Promise<LoadBalancer[]> {
    const call = { operation: "ReadLoadBalancers", effect: "read", reply: PAGES.LoadBalancers } as const;
    return (await this.#transport.oapi(call, {}, signal)).items.flat();
  }

  /** By load balancer name. */
  async backendPolicies(signal: AbortSignal): Promise<Map<string, BackendPolicies>> {
    const call = { operation: "DescribeLoadBalancers", effect: "read", reply: descriptions } as const;
    const all = await allPages(call.operation, (Marker) =>
      this.#transport.elb(call, Marker ? { Marker } : {}, signal),
    );
    return new Map(
      all.map(({ LoadBalancerName, BackendServerDescriptions: ports }) => [
        LoadBalancerName,
        new Map(ports.map(({ InstancePort, PolicyNames }) => [InstancePort, PolicyNames])),
      ]),
    );
  }

  /** The one thing that no list shows. */
  async attributes(LoadBalancerName: string, signal: AbortSignal): Promise<Attributes> {
    const call = { operation: "DescribeLoadBalancerAttributes", effect: "read", reply: attributes } as const;
    const { LoadBalancerAttributes } = await this.#transport.elb(call, { LoadBalancerName }, signal);
    return Object.fromEntries(
      Object.entries(LoadBalancerAttributes).flatMap(([section, fields]) =>
        Object.entries(fields).map(([name, value]) => [`${section}.${name}`, String(value)]),
      ),
    );
  }

  #list<T>(operation: string, reply: z.ZodType<Page<T>>, Filters: object | undefined, signal: AbortSignal) {
    return allPages(operation, (token) => {
      const fields = { Filters, ResultsPerPage: PAGE_SIZE, NextPageToken: token || undefined };
      return this.#transport.oapi({ operation, effect: "read", reply }, fields, signal);
    });
  }
}
