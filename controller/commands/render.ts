// Reports as text. Names and messages come from users and clouds, so every piece passes through `paint`.
import { styleText } from "node:util";
import { plural, printable, summarise } from "../../shared/text.ts";
import type { Change, Finding, PathStep } from "../cloud/inspector.ts";

type Style = "red" | "green" | "yellow" | "dim" | "bold";

export type Paint = (text: string, style?: Style) => string;

/** Siblings with nothing to say are cut short after this many. */
const MAX_SIBLINGS = 12;

/** A remark on standard error, which leaves the report on standard output clean. */
export const note = (text: string): void => void process.stderr.write(`${printable(text)}\n`);

export function painter(stream: { readonly isTTY?: boolean }, env = process.env): Paint {
  const colour = stream.isTTY && !env.NO_COLOR && env.TERM !== "dumb";
  return (text, style) =>
    colour && style ? styleText(style, printable(text), { validateStream: false }) : printable(text);
}

const MARKS = { ok: ["✓", "green"], broken: ["✗", "red"], note: ["•", "yellow"] } as const;

export function renderTree(link: PathStep, paint: Paint): string[] {
  const { label, state, wanted, actual, remedy } = link;
  const [mark, style] = MARKS[state];
  const differs = wanted !== undefined && wanted !== actual;
  const summary = differs || actual === undefined ? "" : `: ${actual}`;
  const head = `${paint(mark, style)} ${paint(label, "bold")}${paint(summary)}`;
  const facts = [
    ...(differs ? [paint(`wanted: ${wanted}`), paint(`actual: ${actual ?? "none"}`, style)] : []),
    ...(remedy ? [paint(`remedy: ${remedy}`)] : []),
  ];
  const branches = shorten(link.children ?? []).map((child) => renderTree(child, paint));
  return [
    state === "broken" ? `${head} ${paint("<- BROKEN", "red")}` : head,
    ...facts.map((fact) => `${branches.length > 0 ? "│" : " "}   ${fact}`),
    ...branches.flatMap((lines, at) => {
      const [first, rest] = at === branches.length - 1 ? ["└─ ", "   "] : ["├─ ", "│  "];
      return lines.map((line, index) => (index === 0 ? first : rest) + line);
    }),
  ];
}

/** Keeps the first few leaves of each state, so that a broken one is never crowded out by sound ones. */
function shorten(links: readonly PathStep[]): PathStep[] {
  const counts = { ok: 0, broken: 0, note: 0 };
  const shown = links.filter(
    (link) => Boolean(link.children?.length) || ++counts[link.state] <= MAX_SIBLINGS,
  );
  const rest = (["broken", "note", "ok"] as const)
    .filter((state) => counts[state] > MAX_SIBLINGS)
    .map((state) => ({ state, label: `and ${counts[state] - MAX_SIBLINGS} more; --output json lists all` }));
  return [...shown, ...rest];
}

const SIGNS = { create: "+", update: "~", delete: "-" } as const;
const SIGN_STYLES: Readonly<Record<string, Style>> = { "+": "green", "~": "yellow", "-": "red" };

const RISK_WORDS = {
  "address-loss": "loses an address",
  exposure: "widens access",
  interruption: "interrupts traffic",
};

export function renderChange(
  { action, kind, name, details, services = [], risks = [] }: Change,
  paint: Paint,
): string[] {
  const line = (text: string): string => paint(text, SIGN_STYLES[text.charAt(0)]);
  return [
    line(`${SIGNS[action]} ${action} ${kind} ${name}`),
    ...(services.length > 0 ? [`    ${paint(`for ${summarise(services, 10)}`, "dim")}`] : []),
    ...risks.map((risk) => `    ${paint(`! ${risk}: ${RISK_WORDS[risk]}`, "red")}`),
    ...details.map((text) => `    ${line(text)}`),
  ];
}

/** "2 to create, 1 to delete". */
export function countChanges(changes: readonly Change[]): string {
  const groups = Map.groupBy(changes, ({ action }) => action);
  return (["create", "update", "delete"] as const)
    .flatMap((action) => (groups.has(action) ? `${groups.get(action)?.length ?? 0} to ${action}` : []))
    .join(", ");
}

const SEVERITY_STYLES = { ok: "green", warning: "yellow", error: "red" } as const;

export function renderFindings(findings: readonly Finding[], paint: Paint): string[] {
  const count = (wanted: string): string =>
    plural(findings.filter(({ severity }) => severity === wanted).length, wanted);
  const lines = findings.flatMap(({ check, severity, message, remedy }) => [
    `${paint(severity.padEnd(7), SEVERITY_STYLES[severity])} ${paint(check, "bold")}: ${paint(message)}`,
    ...(remedy ? [`        ${paint(`remedy: ${remedy}`)}`] : []),
  ]);
  const healthy = findings.every(({ severity }) => severity === "ok");
  return [...lines, "", healthy ? "No problems found." : `${count("error")}, ${count("warning")}.`];
}
