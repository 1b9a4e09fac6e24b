// The kinds of value that annotations take.
import {
  canonicalAddress,
  familyOf,
  formatCidr,
  parseCidr,
  type Cidr,
  type Family,
} from "../../shared/cidr.ts";
import { nearest } from "../../shared/spelling.ts";
import { quote } from "../../shared/text.ts";

export type Parsed<T> =
  /** `doubts` are sentences on how the text was read, where that is not plain. */
  | { readonly ok: true; readonly value: T; readonly doubts?: readonly string[] }
  /** `item` is the bad part of a list; `suggestion` is what was probably meant. */
  | { readonly ok: false; readonly item?: string; readonly suggestion?: string };

export interface ValueType<T> {
  /** Completes "Allowed: ...", in Events and in the reference. */
  readonly allowed: string;
  parse(text: string): Parsed<T>;
}

export const valid = <T>(value: T): Parsed<T> => ({ ok: true, value });

export const invalid = (suggestion?: string): Parsed<never> => ({ ok: false, suggestion });

export const text: ValueType<string> = { allowed: "any text", parse: (value) => valid(value.trim()) };

export function matching(pattern: RegExp, allowed: string): ValueType<string> {
  return { allowed, parse: (value) => (pattern.test(value) ? valid(value) : invalid()) };
}

export function trimmed<T>(type: ValueType<T>): ValueType<T> {
  return { allowed: type.allowed, parse: (value) => type.parse(value.trim()) };
}

/** A blank value counts as no annotation. */
export function orBlank<T>(type: ValueType<T>): ValueType<T | undefined> {
  return {
    allowed: type.allowed,
    parse: (value) => (value.trim() === "" ? valid(undefined) : type.parse(value)),
  };
}

/** The patterns say which spellings count, since the Go providers differ in that. */
export function boolean(yes = /^true$/i, no = /^false$/i): ValueType<boolean> {
  return {
    allowed: '"true" or "false"',
    parse(value) {
      if (yes.test(value) || no.test(value)) return valid(yes.test(value));
      if (/^\W*(y|yes|on|1|enabled?)\W*$/i.test(value)) return invalid("true");
      if (/^\W*(n|no|off|0|disabled?)\W*$/i.test(value)) return invalid("false");
      return invalid(nearest(value.trim(), ["true", "false"]));
    },
  };
}

export function integer(min: number, max: number): ValueType<number> {
  return {
    allowed: `a whole number from ${min} to ${max}`,
    parse(value) {
      const number = /^\s*[+-]?\d{1,10}\s*$/.test(value) ? Number(value) : NaN;
      return number >= min && number <= max ? valid(number) : invalid();
    },
  };
}

/** Any case is accepted; the value is spelt as in `choices`. */
export function oneOf<const T extends string>(...choices: T[]): ValueType<T> {
  return {
    allowed: choices.map((choice) => quote(choice.toLowerCase())).join(", "),
    parse(value) {
      const choice = choices.find((item) => item.toLowerCase() === value.trim().toLowerCase());
      return choice ? valid(choice) : invalid(nearest(value.trim(), choices.toSorted())?.toLowerCase());
    },
  };
}

export function listOf<T>(type: ValueType<T>, separator: "commas" | "spaces" = "commas"): ValueType<T[]> {
  return {
    allowed: `${type.allowed}; several are separated by ${separator}`,
    parse(value) {
      const parts = value.split(separator === "commas" ? "," : /\s+/).map((part) => part.trim());
      // A stray separator means nothing, but a list of nothing else must not pass for "no limit".
      const items = parts.some(Boolean) ? parts.filter(Boolean) : parts;
      const [values, doubts]: [T[], string[]] = [[], []];
      for (const item of items) {
        const parsed = type.parse(item);
        if (!parsed.ok) return { ...parsed, item: items.length > 1 ? item : undefined };
        values.push(parsed.value);
        doubts.push(...(parsed.doubts ?? []));
      }
      return doubts.length > 0 ? { ok: true, value: values, doubts } : valid(values);
    },
  };
}

export function address(family?: Family): ValueType<string> {
  return {
    allowed: `an ${family ?? "IP"} address`,
    parse(value) {
      const found = familyOf(value.trim());
      return found && found === (family ?? found) ? valid(canonicalAddress(value.trim())) : invalid();
    },
  };
}

/** 192.0.2.7/24 can mean the network or the one address. `hostBits` says which is taken. */
function rangeOf(hostBits: "network" | "address"): ValueType<Cidr> {
  return {
    allowed: "a range such as 192.0.2.0/24",
    parse(value) {
      const written = value.trim();
      const exact = parseCidr(written, { strict: true });
      if (exact) return valid(exact);
      const [host = ""] = written.split("/");
      const single = parseCidr(`${host}/${familyOf(host) === "IPv6" ? 128 : 32}`);
      const network = written === host ? single : parseCidr(written);
      if (!single || !network) return invalid();
      const read = hostBits === "network" ? network : single;
      const meanings = [...new Set([network, single].map(formatCidr))].join(" or ");
      const doubt = `${quote(written)} is not a range, and is read as ${formatCidr(read)}. Write ${meanings}.`;
      return { ok: true, value: read, doubts: [doubt] };
    },
  };
}

/** As Kubernetes reads it. */
export const range = rangeOf("network");

/** Never wider than any reading. */
export const narrowestRange = rangeOf("address");
