// Lints all code, the source with its types too, and checks the formatting.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { generateProtoTypes } from "./proto-types.mjs";
import { readJson, root, runTool } from "./tools.mjs";

const source = readJson("tsconfig.json").include.filter((folder) => existsSync(join(root, folder)));

generateProtoTypes();
runTool("oxlint", "oxlint", ["--type-aware", ...source]);
runTool(
  "oxlint",
  "oxlint",
  source.map((folder) => `--ignore-pattern=/${folder}/`),
);
runTool("prettier", "prettier", ["--check", "."]);
