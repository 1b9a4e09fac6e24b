// The licence notices of the packages that went into a bundle.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "./commands.mjs";

export const NOTICES = "THIRD-PARTY-NOTICES.txt";

/** The files of which a bundler's metafile says that some part is in the output. */
export function bundledFiles({ outputs }) {
  return Object.values(outputs).flatMap(({ inputs }) =>
    Object.keys(inputs).filter((path) => inputs[path].bytesInOutput > 0),
  );
}

function noticeOf(folder) {
  const read = (file) => readFileSync(join(root, folder, file), "utf8").trim();
  const { name, version, license, author } = JSON.parse(read("package.json"));
  const texts = readdirSync(join(root, folder), { withFileTypes: true })
    .filter((file) => file.isFile() && /^(licen[cs]e|copying|notice)/i.test(file.name))
    .map((file) => read(file.name));
  if (texts.length === 0 && !license) throw new Error(`${folder} states no licence, so it cannot be shipped`);
  const stated = `The package has no licence file. Its author: ${author?.name ?? author ?? "not named"}.`;
  return `${name} ${version} (${license ?? "see below"})\n\n${texts.join("\n\n") || stated}`;
}

/** `files` are relative to the repository. `others` are notices of what is not a package. */
export function noticesFor(files, others = []) {
  const folders = new Set(files.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notices = new Set([...folders].sort().map(noticeOf));
  const heading = "These programs include the following software, under these licences.";
  return `${[heading, ...others, ...notices].join(`\n\n${"-".repeat(78)}\n\n`)}\n`;
}
