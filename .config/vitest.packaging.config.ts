import { defineConfig } from "vitest/config";
import base from "./vitest.config.ts";

// Apart from the rest, because these tests install from the npm registry.
export default defineConfig({
  test: { ...base.test, include: ["test/deploy/packaging/*.test.ts"], exclude: [], testTimeout: 900_000 },
});
