// Lints all code, the source with its types too, and checks the formatting.
import { folders } from "../oxlint.config.mjs";
import { generateJobTypes } from "./job-types.mjs";
import { generateProtoTypes } from "./proto-types.mjs";
import { runTool } from "./tools.mjs";

const oxlint = (args) => runTool("oxlint", "oxlint", ["--config=oxlint.config.mjs", ...args]);

generateProtoTypes();
await generateJobTypes();
oxlint(["--type-aware", ...folders]);
oxlint(folders.map((folder) => `--ignore-pattern=/${folder}/`));
runTool("prettier", "prettier", ["--check", "."]);
