import * as fc from "fast-check";
import { expect, test } from "vitest";
import { painter, renderChange, renderFindings, renderTree } from "../../../controller/commands/render.ts";

const plain = painter({ isTTY: false }, { FORCE_COLOR: "1" });

test("colour is for a terminal that wants it", () => {
  const paints = [painter({ isTTY: true }, {}), painter({ isTTY: true }, { NO_COLOR: "1" }), plain];
  expect(paints.map((paint) => paint("x", "red"))).toEqual(["\u001b[31mx\u001b[39m", "x", "x"]);
});

test("a broken node is shown however many sound ones come before it", () => {
  const children = Array.from({ length: 5000 }, (_, at) => ({ label: `n${at}`, state: "ok" }));
  const last = { label: "last", state: "broken", wanted: "in", actual: "out" };
  const lines = renderTree({ label: "pool", state: "ok", children: [...children, last] }, plain);
  expect(lines.slice(-4)).toEqual([
    "├─ ✗ last <- BROKEN",
    "│      wanted: in",
    "│      actual: out",
    "└─ ✓ and 4988 more; --output json lists all",
  ]);
});

test("no text from a user or a cloud can control the terminal", async () => {
  const unit = fc.constantFrom("a", "\n", "\r", "\u001b", "\u009b", "\u202e");
  await fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      const link = { label: text, state: "broken", wanted: `${text}!`, actual: text, remedy: text };
      const lines = [
        ...renderTree({ ...link, wanted: undefined, children: [link] }, plain),
        ...renderChange({ action: "update", kind: text, name: text, id: text, details: [text] }, plain),
        ...renderFindings([{ check: text, severity: "error", message: text, remedy: text }], plain),
      ];
      expect(lines.join("")).not.toMatch(/[\p{Cc}\u202e]/u);
    }),
    { seed: 4 },
  );
});
