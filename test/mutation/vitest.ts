// What the planners' unit tests import from vitest, for a process that calls them itself.
import { format } from "node:util";
import { chai, expect } from "vitest";

export const collected = [];

const finishers = [];
export const onTestFinished = (finish) => finishers.push(finish);

export const test = (name, body) =>
  collected.push({
    name,
    async run() {
      try {
        await body();
      } finally {
        for (const finish of finishers.splice(0)) await finish();
      }
    },
  });
export const describe = (_, declare) => declare();

const each = (declare) => (rows) => (name, run) => {
  for (const row of rows) {
    const values = Array.isArray(row) ? row : [row];
    declare(format(name, ...values.slice(0, name.split("%").length - 1)), () => run(...values));
  }
};
test.each = each(test);
describe.each = each(describe);

/** Vitest's own needs a running suite. The text is the same but for its layout. */
chai.util.addMethod(chai.Assertion.prototype, "toMatchInlineSnapshot", function (this: object, snapshot) {
  const lines = (text) =>
    text
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean)
      .join("\n");
  const { story } = chai.util.flag(this, "object");
  expect(lines(story)).toBe(lines(snapshot));
});

export { expect };
