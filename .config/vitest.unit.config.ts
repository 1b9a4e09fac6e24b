import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    root: new URL("..", import.meta.url).pathname,
    include: ["test/unit/**/*.test.ts"],
    // Loading the source again for each file would cost more than the tests do.
    isolate: false,
    maxWorkers: 1,
    // Node runs the source as it is, and collects garbage less often.
    experimental: { viteModuleRunner: false, nodeLoader: false },
    execArgv: ["--min-semi-space-size=64"],
    // Random stories are the dearest test. `make test` plays more of them.
    env: { RUNS: process.env.RUNS ?? "10" },
    testTimeout: 60_000,
  },
});
