// Tests run against the built code in dist/, and many of them start real processes and WebGPU devices.
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["test/support/find-programs.ts"],
    // Dawn is a native addon with state of its own, so each test file gets a process.
    pool: "forks",
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // Node loads dist/ itself, as it does for users; transformed code is slower and cannot start workers.
    server: { deps: { external: [/\/dist\//] } },
  },
});
