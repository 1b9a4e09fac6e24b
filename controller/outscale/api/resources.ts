// OUTSCALE's resources, cut down to what we read.

export type Tags = Readonly<Record<string, string>>;

export interface Vm {
  readonly id: string;
  readonly state: string;
  readonly type: string;
  readonly subregion: string;
  /** Here and below, text that the cloud leaves out is empty. */
  readonly netId: string;
  readonly subnetId: string;
  readonly privateDnsName: string;
  readonly publicIp: string;
  readonly publicDnsName: string;
  readonly groupIds: readonly string[];
  readonly tags: Tags;
}

export interface Subnet {
  readonly id: string;
  readonly netId: string;
  readonly subregion: string;
  readonly range: string;
  readonly tags: Tags;
}

export interface RouteTable {
  readonly netId: string;
  /** The main table serves every subnet that is linked to no other. */
  readonly main: boolean;
  readonly subnetIds: readonly string[];
  readonly reachesInternet: boolean;
}

export interface PublicIp {
  readonly id: string;
  readonly address: string;
  readonly linked: boolean;
  readonly tags: Tags;
}

/** An inbound rule with one source, which is a range or the ID of a security group. */
export interface Rule {
  /** "-1" is every protocol and port. */
  readonly protocol: string;
  readonly from: number;
  readonly to: number;
  readonly source: string;
  /** The protocol as the cloud spells it, where that is a number. A deletion must say the same. */
  readonly protocolNumber?: string;
}

export const keyOfRule = ({ protocol, from, to, source }: Rule): string =>
  `${protocol},${from},${to},${source}`;

export const isRange = (source: string): boolean => source.includes("/");

export interface Group {
  readonly id: string;
  readonly name: string;
  readonly description: string;
  readonly netId: string;
  readonly rules: readonly Rule[];
  readonly tags: Tags;
}

export interface Listener {
  readonly port: number;
  readonly protocol: string;
  readonly backendPort: number;
  readonly backendProtocol: string;
  readonly certificate: string;
}

export interface HealthCheck {
  readonly protocol: string;
  readonly port: number;
  readonly path: string;
  readonly interval: number;
  readonly timeout: number;
  readonly healthyThreshold: number;
  readonly unhealthyThreshold: number;
}

export interface LoadBalancer {
  readonly name: string;
  readonly internal: boolean;
  readonly state: string;
  readonly deleting: boolean;
  /** In lower case, as the API server demands of a status. */
  readonly dnsName: string;
  readonly publicIp: string;
  readonly privateIp: string;
  readonly netId: string;
  readonly subnetIds: readonly string[];
  readonly groupIds: readonly string[];
  readonly listeners: readonly Listener[];
  readonly healthCheck: HealthCheck | undefined;
  readonly vmIds: readonly string[];
  readonly tags: Tags;
}

/** Policy names by backend port. */
export type BackendPolicies = ReadonlyMap<number, readonly string[]>;

export const PROXY_POLICY = "k8s-proxyprotocol-enabled";

/** By the ELB-compatible API's own names, such as "AccessLog.Enabled". */
export type Attributes = Readonly<Record<string, string>>;

/** What a new load balancer has. */
export const DEFAULT_ATTRIBUTES: Attributes = {
  "AccessLog.Enabled": "false",
  "ConnectionDraining.Enabled": "false",
  "ConnectionSettings.IdleTimeout": "60",
};
