// Prints "N passed, N failed" from a vitest JSON report, and exits with 1 unless all is well.
// Usage: node scripts/test-summary.mjs REPORT [FAILED_STAGE]...
import { existsSync, readFileSync } from "node:fs";

const [reportFile, ...failedStages] = process.argv.slice(2);
const suites = existsSync(reportFile) ? JSON.parse(readFileSync(reportFile, "utf8")).testResults : [];
const count = (tests, status) => tests.filter((test) => test.status === status).length;

const tests = suites.flatMap((suite) => suite.assertionResults);
const passed = count(tests, "passed");
const failedTests = count(tests, "failed");
// A suite that cannot be loaded, or whose hook throws, fails without any of its tests failing.
const brokenSuites = suites.filter(
  (suite) => suite.status === "failed" && count(suite.assertionResults, "failed") === 0,
);
const failedInReport = failedTests + brokenSuites.length;
// The test stage counts only when the report does not explain its failure, as after a worker's crash.
const stages = failedStages.filter((stage) => stage !== "test" || failedInReport === 0);
const failed = failedInReport + stages.length || (passed === 0 ? 1 : 0);

for (const suite of brokenSuites) console.log(`Broken suite: ${suite.name}`);
for (const stage of failedStages) console.log(`Failed stage: ${stage}`);
if (tests.length === 0) console.log("No test ran.");
const notRun = tests.length - passed - failedTests;
if (notRun > 0) console.log(`Tests skipped or unfinished: ${notRun}`);
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
