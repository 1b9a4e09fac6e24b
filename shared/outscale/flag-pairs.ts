/**
 * The pairs of a Go "key=value,..." flag, which is one CSV record unless it has a single "=". A comma
 * inside a template's braces also stays in its value. A pair that lacks "=" has no value.
 */
export function splitPairs(text: string): (readonly [key: string, value: string | undefined])[] {
  const single = text.split("=").length === 2 && !/^[^=]*,|,$/.test(text);
  const items = single
    ? [text]
    : (text.match(/\s*"(?:[^"]|"")*"(?=\s*(?:,|$))|(?:\{\{[^{}]*\}\}|[^,])+/g) ?? []);
  return items
    .map((item) => item.trim().replace(/^"(.*)"$/s, (_, inner: string) => inner.replaceAll('""', '"')))
    .filter((item) => item !== "")
    .map((item) => {
      const [, key = "", value] = /^([^=]*)(?:=(.*))?$/s.exec(item) ?? [];
      return [key.trim(), value?.trim()];
    });
}
