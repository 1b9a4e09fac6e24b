// What a Service asks of Azure, worked out without any of the controller's code.
import { inRanges, inVirtualNetwork } from "../../support/azure/simulator/traffic.ts";

export const STRANGER = "192.0.2.1";
/** A sender from each range that the tests use, in and outside the virtual network. */
const SENDERS = {
  internal: ["10.2.0.1", "10.3.0.1", "fd00:10:0:2::1"],
  public: [STRANGER, "198.51.100.1", "203.0.113.1", "2001:db8::1"],
};

export const annotationOf = ({ metadata }, name: string) =>
  metadata.annotations?.[`service.beta.kubernetes.io/${name}`];
export const isInternal = (service) => annotationOf(service, "azure-load-balancer-internal") === "true";
export const deniesOthers = (service) =>
  annotationOf(service, "azure-deny-all-except-load-balancer-source-ranges") === "true";
export const isWanted = ({ metadata, spec }) => spec.type === "LoadBalancer" && !metadata.deletionTimestamp;

/** The start of the name of everything that a Service owns. */
export const baseOf = ({ metadata }) => `a${metadata.uid.replaceAll("-", "")}`.slice(0, 32);
export const basesIn = (value: unknown): string[] => [
  ...new Set(JSON.stringify(value ?? "").match(/\ba[0-9a-f]{31}\b/g)),
];

export const sendersTo = ({ internal, address = "" }) =>
  SENDERS[internal ? "internal" : "public"].filter(
    (sender) => sender.includes(":") === address.includes(":"),
  );

/** Whether a Service wants the packets that `sender` sends to one of the simulator's listeners. */
export function asks(service, { internal, port, protocol }, sender: string, shut = false): boolean {
  const ranges = [
    ...(service.spec.loadBalancerSourceRanges ?? []),
    ...["azure-allowed-ip-ranges", "load-balancer-source-ranges"].flatMap(
      (n) => annotationOf(service, n)?.split(",") ?? [],
    ),
  ];
  const served =
    protocol === "All" ||
    service.spec.ports.some((p) => p.port === port && p.protocol === protocol.toUpperCase());
  if (!served || internal !== isInternal(service)) return false;
  if (inRanges(ranges, sender)) return true;
  if (!internal) return ranges.length === 0 && !annotationOf(service, "azure-allowed-service-tags");
  // Azure's default rules admit the virtual network, unless the Service asks to deny it.
  return inVirtualNetwork(sender) && !shut && !(deniesOthers(service) && ranges.length > 0);
}

export function summaryOf(service): string {
  const { ports, loadBalancerSourceRanges = "anywhere" } = service.spec;
  const routes = ports.map(({ port, nodePort }) => `${port}:${nodePort}`);
  return `[${isInternal(service) ? "internal" : "public"} ${routes} from ${loadBalancerSourceRanges}]`;
}
