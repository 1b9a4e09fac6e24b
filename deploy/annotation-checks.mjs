// An annotation catalogue as patterns that the API server can apply, for the chart's admission policy.
// Each spelling is tried on the catalogue's own parsers, and what a pattern cannot decide is let through.
import { annotationsOf } from "../controller/annotations/typos.ts";

const escaped = (text) => text.replace(/[.*+?^$()[\]|\\]/g, "\\$&").replace("{port}", "[0-9]+");
const anyOf = (patterns) => `(${[...new Set(patterns)].join("|")})`;
const nameOf = (key) => key.slice(key.indexOf("/") + 1);

function keyPattern(key, { canonical = (written) => written }) {
  const older = key.replace("/osc-", "/aws-");
  const spellings = [key, older].flatMap((each) => [each, each.replace("-oos-", "-s3-")]);
  return anyOf(
    spellings
      .filter((each) => canonical(each) === key)
      .map((each) =>
        canonical(`other/${nameOf(each).toUpperCase()}`) === key
          ? `([^/]*/)?(?i:${escaped(nameOf(each))})`
          : escaped(each),
      ),
  );
}

function choicePattern(words, accepts) {
  const patterns = [...words, "1", "0", "t", "f", "0.0.0.0/0"].flatMap((word) => {
    const mixed = word.slice(0, -1) + word.slice(-1).toUpperCase();
    if (word.length > 1 && mixed !== word && accepts(mixed)) return `(?i:${escaped(word)})`;
    return [word, word.toUpperCase(), word[0].toUpperCase() + word.slice(1)].filter(accepts).map(escaped);
  });
  return anyOf(patterns);
}

const OCTET = "0*(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])";
const [IPV4, IPV6] = [`${OCTET}(\\.${OCTET}){3}`, "[0-9a-fA-F.]*:[0-9a-fA-F:.]+"];
const ITEMS = {
  "an IPv4 address": IPV4,
  "an IPv6 address": IPV6,
  "an IP address": anyOf([IPV4, IPV6]),
  "a range such as 192.0.2.0/24": anyOf([`${IPV4}(/0*(3[0-2]|[12]?[0-9]))?`, `${IPV6}(/[0-9]+)?`]),
};

/** Undefined for a type that only the controller can check. `min` and `max` hold for plain decimal numbers. */
function valueCheck({ allowed, parse }) {
  const accepts = (text) => parse(text).ok;
  const [, min, max] = /^a whole number from (\d+) to (\d+)$/.exec(allowed) ?? [];
  if (min) {
    const others = [accepts("0") && "\\+?0\\w*", "\\+?0*[1-9][0-9_]*"].filter(Boolean);
    return { pattern: anyOf(others), min: Number(min), max: Number(max) };
  }
  if (/^"\w+"((, | or )"\w+")+$/.test(allowed)) {
    return { pattern: choicePattern(allowed.match(/(?<=")\w+(?=")/g), accepts) };
  }
  const [kind, separator] = allowed.split("; several are separated by ");
  if (!Object.hasOwn(ITEMS, kind)) return undefined;
  const item = ITEMS[kind];
  if (!separator) return { pattern: item };
  return { pattern: separator === "commas" ? `(${item})?(\\s*,\\s*(${item})?)*` : `${item}(\\s+${item})*` };
}

export function annotationChecks(catalogue) {
  const annotations = annotationsOf(catalogue);
  const keysOf = (some) => `^${anyOf(some.map(({ key }) => keyPattern(key, catalogue)))}$`;
  const checked = annotations.flatMap(({ key, type }) => {
    const check = valueCheck(type);
    return check
      ? { key, check: { allowed: type.allowed, ...check, pattern: `^\\s*(${check.pattern})?\\s*$` } }
      : [];
  });
  const names = anyOf(annotations.map(({ key }) => escaped(nameOf(key))));
  return {
    known: keysOf(annotations),
    // Also a right name behind a wrong prefix.
    claimed: `(?${catalogue.claims.ignoreCase ? "i" : ""}:${catalogue.claims.source})|(^|/)${names}$`,
    values: [...Map.groupBy(checked, ({ check }) => JSON.stringify(check)).values()].map((group) => ({
      keys: keysOf(group),
      ...group[0].check,
    })),
  };
}
