// Bundles each entry's declarations in dist/ into the one file that package.json names. With --report, it also rewrites
// api/reports/, where any change to the public types shows in a diff. --out is a folder to write to in place of the project.
import { mkdirSync } from "node:fs";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { CompilerState, Extractor, ExtractorConfig } from "@microsoft/api-extractor";
import { fail, readJson, root } from "./tools.mjs";

const { report, out } = parseArgs({
  options: { report: { type: "boolean", default: false }, out: { type: "string", default: root } },
}).values;

const entries = Object.values(readJson("package.json").exports).filter((entry) => entry.types);
const declarationsOf = (entry) => join(root, entry.default.replace(/\.js$/, ".d.ts"));
const reportFolder = join(out, "api/reports");
const ignored = { logLevel: "none" };

const configs = entries.map((entry) =>
  ExtractorConfig.prepare({
    packageJsonFullPath: join(root, "package.json"),
    configObject: {
      projectFolder: root,
      mainEntryPointFilePath: declarationsOf(entry),
      compiler: {
        overrideTsconfig: {
          compilerOptions: readJson("tsconfig.json").compilerOptions,
          files: entries.map(declarationsOf),
        },
      },
      newlineKind: "lf",
      dtsRollup: { enabled: true, untrimmedFilePath: join(out, entry.types) },
      apiReport: {
        enabled: report,
        reportFileName: basename(entry.types, ".d.ts"),
        reportFolder,
        reportTempFolder: join(out, ".cache/api-reports"),
        includeForgottenExports: true,
      },
      messages: {
        compilerMessageReporting: { default: { logLevel: "error" } },
        extractorMessageReporting: { default: ignored },
        tsdocMessageReporting: { default: ignored },
      },
    },
  }),
);

if (report) mkdirSync(reportFolder, { recursive: true });
const compilerState = CompilerState.create(configs[0]);
for (const config of configs) {
  const messageCallback = (message) => (message.handled = message.logLevel !== "error");
  const { succeeded } = Extractor.invoke(config, { compilerState, localBuild: true, messageCallback });
  if (!succeeded) fail(`The types of ${config.mainEntryPointFilePath} could not be bundled.`);
}
