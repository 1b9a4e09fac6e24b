import { defineConfig } from "vitest/config";
import base from "./vitest.config.ts";

// Apart from the rest, because the recordings are not in this repository.
export default defineConfig({
  test: { ...base.test, include: ["test/recorded/**/*.test.ts"], exclude: [] },
});
