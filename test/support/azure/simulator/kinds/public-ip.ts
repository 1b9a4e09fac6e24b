import { parseCidr } from "../../../../../shared/cidr.ts";
import { demand, demandAtMost, oneOf } from "../errors.ts";
import { same } from "../ids.ts";
import { addressAt, linksTo, showUsers } from "./common.ts";

// Only ever text. The documentation ranges would not do, as a pinned address has to be a global one.
const POOLS = { IPv4: parseCidr("20.0.0.0/12"), IPv6: parseCidr("2603:1030::/64") };
const PREFIX_POOLS = { IPv4: parseCidr("20.16.0.0/12"), IPv6: parseCidr("2603:1031::/64") };

const asSet = (items = []) => JSON.stringify(items.map((item) => JSON.stringify(item)).sort());
const ipTagsOf = ({ properties }) => asSet(properties.ipTags?.map(({ ipTagType, tag }) => [ipTagType, tag]));
const versionOf = (p) => oneOf(p.publicIPAddressVersion ?? "IPv4", ["IPv4", "IPv6"], "The IP version");
const labelKey = ({ location, properties: p }) =>
  `${p.publicIPAddressVersion} label ${p.dnsSettings.domainNameLabel} in ${location}`;

export const publicIps = {
  type: "publicIPAddresses",
  readOnly: () => ["ipAddress", "ipConfiguration"],
  references: (ip) => linksTo(ip.id, ip.properties.publicIPPrefix),
  claims: (ip) => (ip.properties.dnsSettings ? [{ from: ip.id, to: labelKey(ip) }] : []),

  prepare(next, previous, store) {
    const p = next.properties;
    next.sku = {
      tier: "Regional",
      ...next.sku,
      name: oneOf(next.sku?.name ?? "Basic", ["Basic", "Standard"], "The SKU"),
    };
    p.publicIPAddressVersion = versionOf(p);
    p.publicIPAllocationMethod = oneOf(
      p.publicIPAllocationMethod ?? "Dynamic",
      ["Static", "Dynamic"],
      "The allocation",
    );
    p.idleTimeoutInMinutes ??= 4;
    p.ipTags ??= [];
    if (next.sku.name === "Standard") p.ddosSettings ??= { protectionMode: "VirtualNetworkInherited" };
    p.ipAddress = previous?.properties.ipAddress;
    const dynamic = next.sku.name === "Standard" && p.publicIPAllocationMethod === "Dynamic";
    demand(!dynamic, "StandardSkuPublicIPAddressesMustBeStatic", `${next.id} must be static.`);
    const zoned = (next.zones ?? []).every((zone) => store.settings.zones.includes(zone));
    demand(zoned, "InvalidAvailabilityZone", `${next.location} lacks one of the zones ${next.zones}.`);
    if (p.dnsSettings) checkLabel(next, store);
    if (previous) checkChange(next, previous, store);
    else checkRoom(next, store);
  },

  finish({ properties: p }, store) {
    if (p.ipAddress) return;
    const prefix = p.publicIPPrefix && store.get(p.publicIPPrefix.id);
    if (!prefix) {
      p.ipAddress = addressAt(POOLS[p.publicIPAddressVersion], 4 + store.next("public address"));
      return;
    }
    const range = parseCidr(prefix.properties.ipPrefix);
    const used = new Set(store.users(prefix.id).map(({ owner }) => store.get(owner).properties.ipAddress));
    do p.ipAddress = addressAt(range, store.next(prefix.id) % sizeOf(range));
    while (used.has(p.ipAddress));
  },

  checkRemoval(id, users, store) {
    // A frontend lets go of its address only when the write that removes it has succeeded.
    const frontend = store
      .all("loadBalancers")
      .flatMap((balancer) => store.live(balancer.id)?.properties.frontendIPConfigurations ?? [])
      .find(({ properties }) => same(properties.publicIPAddress?.id, id));
    const user = users[0]?.from ?? frontend?.id;
    demand(!user, "PublicIPAddressCannotBeDeleted", `${id} cannot be deleted, as ${user} still uses it.`);
  },

  view(shown, store) {
    const [user] = store.users(shown.id);
    if (user) shown.properties.ipConfiguration = { id: user.from };
    else if (shown.properties.publicIPAllocationMethod === "Dynamic") delete shown.properties.ipAddress;
  },
};

const sizeOf = (range) => Number(range.last - range.first) + 1;

function checkLabel(ip, store) {
  const { dnsSettings } = ip.properties;
  const label = dnsSettings.domainNameLabel;
  const valid = /^[a-z][a-z0-9-]{1,61}[a-z0-9]$/.test(label ?? "");
  demand(valid, "InvalidDomainNameLabel", `The domain name label ${label} of ${ip.id} is not valid.`);
  dnsSettings.fqdn = `${label}.${ip.location}.cloudapp.azure.com`;
  const free = store.users(labelKey(ip)).every(({ owner }) => same(owner, ip.id));
  demand(free, "DnsRecordInUse", `${dnsSettings.fqdn} is already used by another public IP.`);
}

function checkChange(next, previous, store) {
  const fixed = {
    Version: (ip) => ip.properties.publicIPAddressVersion,
    Zones: (ip) => asSet(ip.zones),
    Prefix: (ip) => ip.properties.publicIPPrefix?.id,
    IpTags: (ip) => (store.settings.mutableIpTags ? "" : ipTagsOf(ip)),
    Sku: (ip) => (previous.sku.name === "Basic" && store.users(ip.id).length === 0 ? "" : ip.sku.name),
  };
  for (const [what, read] of Object.entries(fixed)) {
    demand(
      same(read(next), read(previous)),
      `PublicIP${what}CannotBeChanged`,
      `${what} of ${next.id} is fixed.`,
    );
  }
}

function checkRoom(ip, store) {
  const count = store.list(ip.id.slice(0, ip.id.lastIndexOf("/"))).length + 1;
  demandAtMost(count, store.settings.limits.publicIpsPerGroup, "PublicIPCountLimitReached", "public IPs");
  if (!ip.properties.publicIPPrefix) return;
  const prefix = store.get(ip.properties.publicIPPrefix.id);
  const range = parseCidr(prefix.properties.ipPrefix);
  const matching = range.family === ip.properties.publicIPAddressVersion;
  demand(matching, "PublicIPAddressVersionDiffersFromPrefix", `${prefix.id} is ${range.family}.`);
  const members = store.users(prefix.id).length + 1;
  demandAtMost(members, sizeOf(range), "PublicIpPrefixOutOfIpAddressesForPublicIp", `IPs in ${prefix.id}`);
}

export const publicIpPrefixes = {
  type: "publicIPPrefixes",
  readOnly: () => ["ipPrefix", "publicIPAddresses"],

  prepare({ properties: p }, previous, store) {
    p.publicIPAddressVersion = versionOf(p);
    p.prefixLength ??= p.publicIPAddressVersion === "IPv4" ? 28 : 124;
    const start = addressAt(PREFIX_POOLS[p.publicIPAddressVersion], 256 * store.next("public prefix"));
    p.ipPrefix = previous?.properties.ipPrefix ?? `${start}/${p.prefixLength}`;
  },

  view: (shown, store) => showUsers(shown, "publicIPAddresses", store.users(shown.id)),
};
