// Addresses and ranges as numbers, for comparing and for arithmetic.
import { isIPv4, isIPv6 } from "node:net";
import ipaddr from "ipaddr.js";
import { perText } from "./memo.ts";

export const FAMILIES = ["IPv4", "IPv6"] as const;

export type Family = (typeof FAMILIES)[number];

export interface Cidr {
  readonly family: Family;
  readonly first: bigint;
  readonly last: bigint;
  readonly length: number;
}

export const BITS = { IPv4: 32, IPv6: 128 } as const;

/** Undefined unless `text` is one plain address: no zone, mask, or octal form. */
export const familyOf = perText((text): Family | undefined => {
  // Node's pattern for IPv6 takes milliseconds to compile, which a host name should not cost.
  if (!text.includes(":")) return isIPv4(text) ? "IPv4" : undefined;
  return !text.includes("%") && isIPv6(text) ? "IPv6" : undefined;
});

const canonicalIPv6 = perText((text) => ipaddr.IPv6.parse(text).toRFC5952String());

/** One spelling for each address. Other text comes back unchanged. */
export function canonicalAddress(text: string): string {
  return text.includes(":") && familyOf(text) ? canonicalIPv6(text) : text;
}

export function cidrAt(family: Family, address: bigint, length: number): Cidr {
  const hostMask = (1n << BigInt(BITS[family] - length)) - 1n;
  return { family, first: address & ~hostMask, last: address | hostMask, length };
}

/** Parses "address/length". Host bits are cleared, unless `strict` refuses them. */
export function parseCidr(text: string, { strict = false } = {}): Cidr | undefined {
  const [, address = "", length] = /^([^/]+)\/(0|[1-9]\d{0,2})$/.exec(text) ?? [];
  const family = familyOf(address);
  if (!family || Number(length) > BITS[family]) return undefined;
  const bytes = ipaddr.parse(address).toByteArray();
  const value = bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
  const cidr = cidrAt(family, value, Number(length));
  return strict && cidr.first !== value ? undefined : cidr;
}

export function formatCidr({ family, first, length }: Cidr): string {
  const count = BITS[family] / 8;
  const bytes = Array.from({ length: count }, (_, at) =>
    Number((first >> BigInt(8 * (count - 1 - at))) & 255n),
  );
  return `${canonicalAddress(ipaddr.fromByteArray(bytes).toString())}/${length}`;
}

export function overlaps(a: Cidr, b: Cidr): boolean {
  return a.family === b.family && a.first <= b.last && b.first <= a.last;
}

export function containsAddress(range: Cidr, address: string): boolean {
  const family = familyOf(address);
  const host = family && parseCidr(`${address}/${BITS[family]}`);
  return host !== undefined && overlaps(range, host);
}

/** The fewest ranges that cover exactly the same addresses. */
export function aggregate(ranges: readonly Cidr[]): Cidr[] {
  const sorted = ranges.toSorted(
    (a, b) => BITS[a.family] - BITS[b.family] || Number(a.first - b.first) || a.length - b.length,
  );
  const result: Cidr[] = [];
  for (let range of sorted) {
    let top = result.at(-1);
    if (top && overlaps(top, range)) continue;
    while (top?.family === range.family && top.length === range.length) {
      const parent = cidrAt(range.family, range.first, range.length - 1);
      if (parent.first !== top.first) break;
      result.pop();
      range = parent;
      top = result.at(-1);
    }
    result.push(range);
  }
  return result;
}
