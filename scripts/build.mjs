// Compiles the source into dist/. Arguments go to tsc.
import { chmodSync, rmSync } from "node:fs";
import { join } from "node:path";
import { generateJobTypes } from "./job-types.mjs";
import { joinModules } from "./join-modules.mjs";
import { generateProtoTypes } from "./proto-types.mjs";
import { readJson, root, runTool } from "./tools.mjs";

const emits = !process.argv.includes("--noEmit");

// What a file that has moved left behind could otherwise still be imported.
if (emits) rmSync(join(root, "dist"), { recursive: true, force: true });
generateProtoTypes();
await generateJobTypes();
runTool("typescript", "tsc", process.argv.slice(2));
if (emits) {
  await joinModules();
  // `npm link` does this only once.
  chmodSync(join(root, readJson("package.json").bin.scull), 0o755);
}
