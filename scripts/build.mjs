// Compiles the source into dist/. Arguments go to tsc.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { generateProtoTypes } from "./proto-types.mjs";
import { root, runTool } from "./tools.mjs";

// What a file that has moved left behind could otherwise still be imported.
if (!process.argv.includes("--noEmit")) rmSync(join(root, "dist"), { recursive: true, force: true });
generateProtoTypes();
runTool("typescript", "tsc", process.argv.slice(2));
