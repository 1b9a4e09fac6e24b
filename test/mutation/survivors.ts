// Fails unless survivors.md explains exactly the mutants that survived in the code that it names.
import { readFileSync } from "node:fs";
import config from "../../.config/stryker.config.mjs";

const LIST = "test/mutation/survivors.md";

function brief(code) {
  const text = code.replace(/\s+/g, " ");
  return text.length > 60 ? `${text.slice(0, 35)}…${text.slice(-20)}` : text;
}

/** The top-level declaration or the method that the last of the lines is in. */
function functionAt(lines) {
  const last = (pattern) => lines.map((line) => pattern.exec(line)).findLast(Boolean);
  const [, kind, name] = last(/^(?:export )?(function|const|class) (\w+)/);
  return kind === "class" ? last(/^(?:(?:export )?class | {2}(?:get )?(?=#?\w+[(<]))(#?\w+)/)[1] : name;
}

/** Names a mutant by its function and its text, which outlast edits around it. */
export function describe(source, { location: { start, end }, replacement }) {
  const lines = source.split("\n").slice(0, end.line);
  const original = [...lines.slice(start.line - 1, -1), lines.at(-1).slice(0, end.column - 1)]
    .join("\n")
    .slice(start.column - 1);
  return `${functionAt(lines.slice(0, start.line))}: ${brief(original)} → ${brief(replacement)}`;
}

function problemsOf(section, files) {
  const [heading, ...lines] = section.split("\n");
  const [file, ...functions] = heading.match(/(?<=`)[^`\s,]+(?=`)/g);
  if (!files[file]) {
    // A run may be of one cloud, or of some files. A file that has moved must not drop out unseen.
    readFileSync(file);
    return [];
  }
  const { source, mutants } = files[file];
  const explained = lines.filter((line) => line.startsWith("    ")).map((line) => line.trim());
  const unexplained = mutants
    .filter(({ status }) => status !== "Killed" && status !== "Timeout")
    .flatMap((mutant) => {
      const name = describe(source, mutant);
      if (functions.length > 0 && !functions.includes(name.split(":")[0])) return [];
      if (!explained.includes(name)) return `${file}:${mutant.location.start.line} survives: ${name}`;
      explained.splice(explained.indexOf(name), 1);
      return [];
    });
  const known = new Set(mutants.map((mutant) => describe(source, mutant).split(":")[0]));
  const missing = functions.filter((name) => !known.has(name)).map((name) => `${file} has no ${name}`);
  return [...missing, ...unexplained, ...explained.map((name) => `${file} has no such survivor: ${name}`)];
}

if (import.meta.main) {
  const { files } = JSON.parse(readFileSync(config.jsonReporter.fileName, "utf8"));
  const [, ...sections] = readFileSync(LIST, "utf8").split(/^## /m);
  const problems = sections.flatMap((section) => problemsOf(section, files));
  if (problems.length > 0) {
    console.error(`${problems.join("\n")}\nKill each survivor with a test, or bring ${LIST} up to date.`);
    process.exitCode = 1;
  }
}
