// Lints all code, the source with its types too, and checks the formatting.
import { generateProtoTypes } from "./proto-types.mjs";
import { readJson, runTool } from "./tools.mjs";

const source = readJson("tsconfig.json").include;

generateProtoTypes();
runTool("oxlint", "oxlint", ["--type-aware", ...source]);
runTool(
  "oxlint",
  "oxlint",
  source.map((folder) => `--ignore-pattern=/${folder}/`),
);
runTool("prettier", "prettier", ["--check", "."]);
