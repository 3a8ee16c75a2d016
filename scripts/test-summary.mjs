// Prints "N passed, N failed" from vitest's JSON reports, and exits with 1 unless all is well.
// Usage: node scripts/test-summary.mjs FOLDER_OF_REPORTS [FAILED_STAGE]...
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const [folder, ...failedStages] = process.argv.slice(2);
const suites = readdirSync(folder).flatMap((file) => JSON.parse(readFileSync(join(folder, file), "utf8")).testResults);
const count = (tests, status) => tests.filter((test) => test.status === status).length;

const tests = suites.flatMap((suite) => suite.assertionResults);
const passed = count(tests, "passed");
const failedTests = count(tests, "failed");
// A suite that cannot be loaded, or whose hook throws, fails without any of its tests failing.
const brokenSuites = suites.filter(
  (suite) => suite.status === "failed" && count(suite.assertionResults, "failed") === 0,
);
const failedInReport = failedTests + brokenSuites.length;
// A test stage counts only when the reports do not explain its failure, as after a worker's crash.
const stages = failedStages.filter((stage) => !stage.startsWith("test") || failedInReport === 0);
const failed = failedInReport + stages.length || (passed === 0 ? 1 : 0);

for (const suite of brokenSuites) console.log(`Broken suite: ${suite.name}`);
for (const stage of failedStages) console.log(`Failed stage: ${stage}`);
if (tests.length === 0) console.log("No test ran.");
const notRun = tests.length - passed - failedTests;
if (notRun > 0) console.log(`Tests skipped or unfinished: ${notRun}`);
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
