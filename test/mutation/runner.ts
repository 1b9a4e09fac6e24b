// A Stryker test runner that loads the unit tests once and calls them for each mutant. Vitest's own starts a worker
// and loads the source again every time, which takes hours for a planner.
import { enableCompileCache, flushCompileCache, registerHooks } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { declareFactoryPlugin, PluginKind } from "@stryker-mutator/api/plugin";
import { collected } from "./vitest.ts";

const STAND_IN = new URL("vitest.ts", import.meta.url).href;

/** Stryker's probes count coverage in every run, and cost more than the planner. These ask one field first. */
const withCheapProbes = (source) =>
  String(source)
    .replace(/stryMutAct_9fa48\(("\d+")\)/g, "(stryProbes.activeMutant === $1 && $&)")
    .replace(/stryCov_9fa48\("[^)]*\)/g, "(stryProbes.covering && $&)")
    .replace(/^/, "const stryProbes = globalThis.__stryker__;");

function createRunner(options) {
  const stryker = (globalThis.__stryker__ = { covering: false, activeMutant: undefined });
  let tests;
  /** Neighbouring mutants tend to die in the same tests. */
  let killers = [];

  async function load() {
    // A mutant in a constant needs a new process.
    enableCompileCache(resolve("compiled"));
    registerHooks({
      load(url, context, next) {
        const loaded = next(url, context);
        return url.includes("/plan/") ? { ...loaded, source: withCheapProbes(loaded.source) } : loaded;
      },
      resolve: (specifier, context, next) =>
        next(specifier === "vitest" && context.parentURL !== STAND_IN ? STAND_IN : specifier, context),
    });
    const all = [];
    for (const file of options.plannerTests) {
      await import(pathToFileURL(resolve(file)).href);
      all.push(
        ...collected
          .splice(0)
          .map((test, at) => ({ ...test, id: `${file} ${at} ${test.name}`, fileName: file })),
      );
    }
    flushCompileCache();
    return all;
  }

  async function failureOf({ run }) {
    try {
      await run();
      return undefined;
    } catch (error) {
      return String(error?.message ?? error).slice(0, 300);
    }
  }

  return {
    capabilities: () => ({ reloadEnvironment: false }),

    async dryRun() {
      stryker.covering = true;
      tests = await load();
      const results = [];
      for (const test of tests) {
        const began = performance.now();
        stryker.currentTestId = test.id;
        const failureMessage = await failureOf(test);
        const { id, name, fileName } = test;
        results.push({
          id,
          name,
          fileName,
          status: failureMessage ? 1 : 0,
          failureMessage,
          timeSpentMs: performance.now() - began,
        });
      }
      Object.assign(stryker, { covering: false, currentTestId: undefined });
      const { mutantCoverage } = stryker;
      return { status: "complete", tests: results, mutantCoverage };
    },

    async mutantRun({ activeMutant, testFilter, hitLimit, mutantActivation }) {
      stryker.activeMutant = mutantActivation === "static" ? activeMutant.id : undefined;
      try {
        tests ??= await load();
      } catch (error) {
        return { status: "killed", killedBy: [], failureMessage: String(error), nrOfTests: 0 };
      }
      const wanted = testFilter && new Set(testFilter);
      const chosen = new Set([...killers, ...tests].filter(({ id }) => !wanted || wanted.has(id)));
      for (const test of chosen) {
        Object.assign(stryker, { activeMutant: activeMutant.id, hitCount: 0, hitLimit });
        const failureMessage = await failureOf(test);
        if (!failureMessage) continue;
        stryker.activeMutant = undefined;
        // An earlier mutant may have spoilt one of the planner's caches. Stryker restarts a runner that throws.
        if (mutantActivation !== "static" && (await failureOf(test)))
          throw new Error(`${test.id} fails without a mutant`);
        killers = [test, ...killers.filter((other) => other !== test)].slice(0, 20);
        return { status: "killed", killedBy: [test.id], failureMessage, nrOfTests: chosen.size };
      }
      return { status: "survived", nrOfTests: chosen.size };
    },
  };
}
createRunner.inject = ["options"];

export const strykerPlugins = [declareFactoryPlugin(PluginKind.TestRunner, "resident", createRunner)];
