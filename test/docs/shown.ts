// The commands that the manual shows, and why some of them are not run.
import { nodesOf, PAGES } from "./pages.ts";

const SHELLS = ["sh", "bash", "shell", "zsh", "console"];

export const MAKE = /^(\w+=\S+ )*make /;

/** The first that fits counts. */
export const NOT_RUN = [
  { what: /\bmake image\b/, why: "needs a container runtime and a registry" },
  { what: MAKE, why: "builds or tests this checkout; only the targets are checked" },
  { what: /^(\w+=\S+ )*node test\//, why: "is a developer's script" },
  { what: /^npm install /, why: "needs the npm registry; make test-packaging does the same" },
  { what: /^(kubectl .* (exec|logs) |crictl )/, why: "needs a kubelet and a container runtime" },
  { what: /^(scp|ssh) /, why: "needs a real node" },
  { what: /^az /, why: "needs a real cloud" },
  { what: /\| acr-credential-provider /, why: "needs a registry" },
  { what: /^(signer=|cosign |sha256sum )/, why: "needs a published release" },
];

/** A command goes on in indented lines. In a console block it starts with "$ ", and the rest is its output. */
function commandsIn({ lang, value }) {
  if (lang !== "console") return value.split(/\n+(?=\S)/).map((text) => ({ text, output: [] }));
  return value
    .split(/^\$ /m)
    .slice(1)
    .map((part) => part.trimEnd().split("\n"))
    .map(([text, ...output]) => ({ text, output }));
}

async function commandsOf(page: string) {
  const blocks = (await nodesOf(page)).filter(({ type, lang }) => type === "code" && SHELLS.includes(lang));
  return blocks
    .flatMap(commandsIn)
    .map((command) => ({ ...command, page, excuse: NOT_RUN.find(({ what }) => what.test(command.text)) }));
}

export const SHOWN = (await Promise.all(PAGES.map(commandsOf))).flat();
