// Lints all code, the source with its types too, and checks the formatting.
import { folders } from "../oxlint.config.mjs";
import { generateProtoTypes } from "./proto-types.mjs";
import { runTool } from "./tools.mjs";

const oxlint = (args) => runTool("oxlint", "oxlint", ["--config=oxlint.config.mjs", ...args]);

generateProtoTypes();
oxlint(["--type-aware", ...folders]);
oxlint(folders.map((folder) => `--ignore-pattern=/${folder}/`));
runTool("prettier", "prettier", ["--check", "."]);
