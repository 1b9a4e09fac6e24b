import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    root: new URL("..", import.meta.url).pathname,
    include: ["test/unit/**/*.test.ts"],
    // Loading the source again for each file would cost more than the tests do.
    isolate: false,
    maxWorkers: 1,
    // Node runs the source as it is, and spends less on collecting garbage and on optimising what runs briefly.
    experimental: { viteModuleRunner: false, nodeLoader: false },
    execArgv: ["--min-semi-space-size=64", "--single-threaded-gc", "--max-opt=2"],
    testTimeout: 60_000,
  },
});
