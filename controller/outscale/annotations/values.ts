// The kinds of value that only OUTSCALE's annotations take.
import { quote } from "../../../shared/text.ts";
import type { Tags } from "../api/resources.ts";
import * as is from "../../annotations/values.ts";

const GO_INTEGER = /^\+?(0x[\da-f]+|0o?[0-7]+|0b[01]+|[1-9]\d*|0)$/i;
const MAX_TAG_LENGTH = 255;

export const flag = is.orBlank(is.boolean(/^(1|t|T|true|True|TRUE)$/, /^(0|f|F|false|False|FALSE)$/));

/** A Go literal, so "010" is 8. Zero means the default. */
export function count(min: number, max: number): is.ValueType<number | undefined> {
  return is.orBlank({
    allowed: is.integer(min, max).allowed,
    parse(text) {
      const literal = text.trim().replace(/(?<=\w)_(?=\w)/g, "");
      if (!GO_INTEGER.test(literal)) return is.invalid();
      const value = Number(literal.replace(/^\+?0(?=\d)/, "0o"));
      if (value === 0) return is.valid(undefined);
      return value >= min && value <= max ? is.valid(value) : is.invalid();
    },
  });
}

export const word = (pattern: RegExp, allowed: string) =>
  is.orBlank(is.trimmed(is.matching(pattern, allowed)));

export const words = (pattern: RegExp, allowed: string) =>
  is.orBlank(is.listOf(is.matching(pattern, allowed)));

/** OUTSCALE's own example writes eu-west-2-a. */
export const subregion: is.ValueType<string> = {
  allowed: "a subregion such as eu-west-2a",
  parse(text) {
    const value = text.toLowerCase().replace(/(?<=\d)-(?=[a-z]$)/, "");
    if (!/^[a-z][a-z\d-]*\d[a-z]$/.test(value)) return is.invalid();
    return readAs(text, value);
  },
};

export const path: is.ValueType<string> = {
  allowed: "a path such as /healthz",
  parse: (text) => (/^[!-~]+$/.test(text) ? readAs(text, text.replace(/^\/?/, "/")) : is.invalid()),
};

const readAs = (text: string, value: string): is.Parsed<string> =>
  text === value ? is.valid(value) : { ok: true, value, doubts: [`${quote(text)} is read as ${value}.`] };

export const isTag = (key: string, value: string): boolean =>
  key !== "" && Math.max(key.length, value.length) <= MAX_TAG_LENGTH;

export const pairs: is.ValueType<Tags> = {
  allowed: `key=value pairs separated by commas, each side at most ${MAX_TAG_LENGTH} characters`,
  parse(text) {
    const entries: [string, string][] = [];
    for (const item of text.split(",").filter((part) => part.trim() !== "")) {
      const [key = "", value = "", ...more] = item.split("=").map((part) => part.trim());
      if (more.length > 0 || !isTag(key, value)) return { ok: false, item };
      entries.push([key, value]);
    }
    return is.valid(Object.fromEntries(entries));
  },
};
