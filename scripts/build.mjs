// Compiles the source into dist/. Arguments go to tsc.
import { generateProtoTypes } from "./proto-types.mjs";
import { runTool } from "./tools.mjs";

generateProtoTypes();
runTool("typescript", "tsc", process.argv.slice(2));
