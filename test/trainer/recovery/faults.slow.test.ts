// A few of the faults whose long form is faults.mjs.
import { expect, test } from "vitest";
import { hasSignals } from "../../support/cli.js";
import { survive } from "./faults.mjs";

test.runIf(hasSignals).for([
  { job: "sparse", cluster: "by hand", faults: 4, seed: 1, kinds: ["stop", "pause", "kill", "cut"] },
  { job: "dense", cluster: "launched", faults: 3, seed: 1, kinds: ["stop", "pause", "kill"] },
])("a $job job, $cluster, ends with an unbroken run's bits", { timeout: 400_000 }, async (plan) => {
  const log = await survive(plan);
  expect(log.filter(({ event }) => event === "fault").length).toBeGreaterThan(0);
});
