// Tests run against the built code in dist/, and many of them start real processes and WebGPU devices.
import { statSync } from "node:fs";
import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const SLOW = "test/**/*.slow.test.ts";

/** A file this short only runs a shared suite on one back end, and those suites are among the longest. */
const WRAPPER_BYTES = 512;

/** Vitest starts the largest files first, which would leave the wrappers to run alone at the end. */
class WrappersFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => Number(statSync(moduleId).size > WRAPPER_BYTES);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

// `npm test` leaves out the suites that take minutes; `npm run test:slow` runs just those.
export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === "slow" ? SLOW : "test/**/*.test.ts"],
    exclude: mode === "slow" ? [] : [SLOW],
    // Many slow tests wait for leases and timeouts.
    maxWorkers: availableParallelism() + Number(mode === "slow"),
    // Every Node process would parse all of these certificates as it starts. npm is the only one that needs them.
    env: { NODE_EXTRA_CA_CERTS: "", SCULL_TEST_CERTIFICATES: process.env.NODE_EXTRA_CA_CERTS ?? "" },
    sequence: { sequencer: WrappersFirst },
    globalSetup: ["test/support/find-programs.ts"],
    // Dawn is a native addon with state of its own, so each test file gets a process.
    pool: "forks",
    // These end a hang. One host can take twice as long as another.
    testTimeout: mode === "slow" ? 180_000 : 60_000,
    hookTimeout: mode === "slow" ? 180_000 : 60_000,
    // Node loads dist/ itself, as it does for users; transformed code is slower and cannot start workers.
    server: { deps: { external: [/\/dist\//] } },
  },
}));
