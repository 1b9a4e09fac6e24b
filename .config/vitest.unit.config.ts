import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    root: new URL("..", import.meta.url).pathname,
    include: ["test/unit/**/*.test.ts"],
    // Loading the source again for each file would cost more than the tests do.
    isolate: false,
    maxWorkers: 1,
    testTimeout: 60_000,
  },
});
