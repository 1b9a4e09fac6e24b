import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

const root = new URL("..", import.meta.url);
const PARTS = ["agent", "controller", "shared"];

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
);
