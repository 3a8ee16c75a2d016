// Rewrites the files that are generated from the built code's declarations.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { generatedFiles } from "./generated-docs.mjs";
import { root } from "./tools.mjs";

for (const [path, text] of await generatedFiles()) writeFileSync(join(root, path), text);
