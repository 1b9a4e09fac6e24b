import { defineConfig } from "vitest/config";
import base from "./vitest.config.ts";

// Apart from the rest, because they need "make binaries", and some need QEMU or Wine.
export default defineConfig({
  test: {
    ...base.test,
    include: ["test/deploy/packaging/executables/*.test.ts", "test/{e2e,faults}/**/*.test.ts"],
    exclude: [],
  },
});
