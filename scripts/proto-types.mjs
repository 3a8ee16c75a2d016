// Generates the TypeScript types of proto/*.proto.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { root, runTool } from "./tools.mjs";

/** The options must match those with which the files are loaded at run time, or the types would lie. */
const LOADER_OPTIONS = ["--longs=Number", "--enums=String", "--defaults", "--oneofs"];
const INFERENCE_OPTIONS = ["--longs=String", "--keepCase", "--defaults", "--oneofs"];
const INFERENCE = "inference.proto";

const generate = (args) =>
  runTool("@grpc/proto-loader", "proto-loader-gen-types", [
    ...args,
    "--grpcLib=@grpc/grpc-js",
    "--importFileExtension=.js",
    "--includeComments",
    "--includeDirs=proto",
    "--outDir=proto/generated",
  ]);

export function generateProtoTypes() {
  const folder = join(root, "proto");
  const files = readdirSync(folder).filter((name) => name.endsWith(".proto") && name !== INFERENCE);
  rmSync(join(folder, "generated"), { recursive: true, force: true });
  generate([...files, ...LOADER_OPTIONS]);
  generate([INFERENCE, ...INFERENCE_OPTIONS]);
  // A message has its own name as it is received, with every field, and "Sent" before it as it may be written.
  const lines = files
    .flatMap((file) => readFileSync(join(folder, file), "utf8").match(/(?<=^message )\w+/gm))
    .map(
      (name) => `export type { ${name}__Output as ${name}, ${name} as Sent${name} } from "./scull/v1/${name}.js";\n`,
    );
  writeFileSync(join(folder, "generated/messages.ts"), lines.join(""));
}
