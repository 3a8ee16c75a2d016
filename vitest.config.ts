// Tests run against the built code in dist/, and many of them start real processes and WebGPU devices.
import { defineConfig } from "vitest/config";

const SLOW = "test/**/*.slow.test.ts";

// `npm test` leaves out the suites that take minutes; `npm run test:slow` runs just those.
export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === "slow" ? SLOW : "test/**/*.test.ts"],
    exclude: mode === "slow" ? [] : [SLOW],
    maxWorkers: "100%",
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
