import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    root: new URL("..", import.meta.url).pathname,
    include: ["test/**/*.test.ts"],
    exclude: ["test/deploy/packaging", "test/recorded"],
    globalSetup: "test/support/harness/global-setup.ts",
    // End-to-end tests mostly wait, so more workers than cores still pays.
    maxWorkers: 4,
    testTimeout: 300_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 60_000, interval: 100 } },
  },
});
