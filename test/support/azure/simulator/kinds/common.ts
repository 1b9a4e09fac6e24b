import { isIP } from "node:net";
import { containsAddress, formatCidr, parseCidr } from "../../../../../shared/cidr.ts";
import { demand, oneOf } from "../errors.ts";
import { parentOf, same } from "../ids.ts";

export function demandName(name: unknown) {
  const valid = typeof name === "string" && /^[a-z0-9]([\w.-]{0,78}\w)?$/i.test(name);
  demand(valid, "InvalidResourceName", `The name ${name} is not valid: 1 to 80 letters, digits, _ . or -.`);
}

/** Links from `from` to each of the `{id}` objects that is present. */
export const linksTo = (from: string, ...targets) =>
  targets.flat().flatMap((target) => (target?.id ? [{ from, to: target.id }] : []));

/** Sets a back-reference list, which ARM leaves out when it is empty. */
export function showUsers(part, key: string, users) {
  if (users.length > 0) part.properties[key] = users.map(({ from }) => ({ id: from }));
}

export function addressAt(range, offset: number): string {
  return formatCidr({ ...range, first: range.first + BigInt(offset) }).split("/")[0];
}

const addressKey = (subnetId: string, address: string) => `address ${address} in ${parentOf(subnetId)}`;

/** The claim of a frontend or IP configuration on its private address. */
export function addressClaims({ id, properties: { subnet, privateIPAddress } }) {
  return subnet && privateIPAddress ? [{ from: id, to: addressKey(subnet.id, privateIPAddress) }] : [];
}

/**
 * Gives private addresses to frontends or IP configurations. A dynamic one keeps what it had. A freed
 * address is the last to be handed out again, so that a test notices when one was lost.
 */
export function assignAddresses(store, ownerId: string, parts, previousParts = []) {
  const taken = new Set();
  const take = (subnetId, address) => {
    const key = addressKey(subnetId, address).toLowerCase();
    const free = !taken.has(key) && store.users(key).every(({ owner }) => same(owner, ownerId));
    taken.add(key);
    return free;
  };
  const waiting = [];
  for (const { id, properties: p } of parts) {
    p.privateIPAddressVersion = oneOf(
      p.privateIPAddressVersion ?? "IPv4",
      ["IPv4", "IPv6"],
      "The IP version",
    );
    const method = oneOf(p.privateIPAllocationMethod ?? "Dynamic", ["Dynamic", "Static"], "The allocation");
    p.privateIPAllocationMethod = method;
    const { addressPrefix, addressPrefixes = [addressPrefix] } = store.find(p.subnet.id).properties;
    const range = addressPrefixes
      .map((text) => parseCidr(text))
      .find((r) => r.family === p.privateIPAddressVersion);
    demand(
      range,
      "SubnetHasNoPrefixOfIpVersion",
      `${p.subnet.id} has no ${p.privateIPAddressVersion} range.`,
    );
    if (method === "Dynamic") {
      const old = previousParts.find((part) => same(part.id, id))?.properties;
      const kept = same(old?.subnet?.id, p.subnet.id) && containsAddress(range, old.privateIPAddress);
      p.privateIPAddress = kept ? old.privateIPAddress : undefined;
      if (!kept) {
        waiting.push([p, range]);
        continue;
      }
    }
    const address = p.privateIPAddress;
    demand(isIP(address ?? ""), "PrivateIPAddressMissing", `${id} is static and needs an address.`);
    demand(
      containsAddress(range, address),
      "PrivateIPAddressNotInSubnet",
      `${address} is not in ${p.subnet.id}.`,
    );
    const reserved = [0, 1, 2, 3].some((offset) => addressAt(range, offset) === address);
    demand(!reserved, "PrivateIPAddressInReservedRange", `${address} is reserved by Azure.`);
    demand(
      take(p.subnet.id, address),
      "PrivateIPAddressInUse",
      `${address}, which ${id} asks for, is in use.`,
    );
  }
  for (const [p, range] of waiting) {
    const size = Math.min(Number(range.last - range.first) - 4, 2 ** 20);
    for (let tries = 0; !p.privateIPAddress; tries++) {
      demand(tries < size, "SubnetIsFull", `${p.subnet.id} has no free address.`);
      const address = addressAt(range, 4 + (store.next(`${p.subnet.id} ${range.family}`) % size));
      if (take(p.subnet.id, address)) p.privateIPAddress = address;
    }
  }
}
