import { readdirSync } from "node:fs";
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

const root = new URL("..", import.meta.url);
const PARTS = ["agent", "controller", "shared"];

// A cloud is a folder of controller/ that holds a command's entry point.
const clouds = readdirSync(new URL("controller", root), { recursive: true })
  .filter((path) => path.endsWith("-cloud-controller-manager.ts"))
  .map((path) => path.split("/")[0]);

/** The programs import shared/ and never each other; a cloud is imported only by its own folders. */
function boundary(part, cloud) {
  const banned = [
    "test",
    ...PARTS.filter((other) => other !== part && other !== "shared"),
    ...clouds.filter((other) => other !== cloud),
  ];
  const message = "This import crosses a boundary; see docs/architecture.md.";
  return {
    files: [cloud ? `${part}/${cloud}/**/*.ts` : `${part}/**/*.ts`],
    rules: {
      "no-restricted-imports": [
        "error",
        { patterns: [{ regex: `^\\.(.*/)?(${banned.join("|")})/`, message }] },
      ],
    },
  };
}

export default defineConfig(
  { ignores: ["dist", ".tools"] },
  {
    files: ["**/*.{ts,mjs,cjs,js}"],
    extends: [js.configs.recommended],
    languageOptions: { globals: globals.node },
  },
  { files: ["{test,deploy,.config}/**/*.ts"], extends: [tseslint.configs.recommended] },
  {
    files: PARTS.map((part) => `${part}/**/*.ts`),
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: root.pathname } },
    rules: {
      eqeqeq: "error",
      "@typescript-eslint/no-confusing-void-expression": [
        "error",
        { ignoreArrowShorthand: true, ignoreVoidReturningFunctions: true },
      ],
      "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
  PARTS.flatMap((part) => [undefined, ...clouds].map((cloud) => boundary(part, cloud))),
);
