import { expect, test } from "vitest";
import { formatBottleneck } from "../../dist/cli/profile.js";
import { findBottleneck } from "../../dist/trainer/bottleneck.js";

test.for([
  [
    "an idle server",
    { host: 2, device: 1, wire: 10, waiting: 0 },
    1,
    { limit: "wire", compute: 3, wire: 9, server: 1 },
  ],
  [
    "a busy server",
    { host: 2, device: 1, wire: 6, waiting: 4 },
    9,
    { limit: "server", compute: 4, wire: 0, server: 9 },
  ],
  [
    "a slower trainer",
    { host: 1, device: 1, wire: 3, waiting: 8 },
    1,
    { limit: "compute", compute: 10, wire: 2, server: 1 },
  ],
  [
    "a server whose work is hidden",
    { host: 1, device: 9, wire: 1, waiting: 1 },
    11,
    { limit: "compute", compute: 10, wire: 0, server: 2 },
  ],
] as const)("a step is divided with %s", ([, phases, serverMs, expected]) => {
  expect(findBottleneck({ ...phases, checkpoint: 0, test: 0 }, serverMs)).toEqual(expected);
});

test("more trainers are advised only if computing takes half of the step", () => {
  expect(formatBottleneck({ limit: "compute", compute: 5, wire: 2, server: 2 })).toContain("more trainers should pay");
  expect(formatBottleneck({ limit: "compute", compute: 3, wire: 2, server: 2 })).toContain("will gain little");
});
