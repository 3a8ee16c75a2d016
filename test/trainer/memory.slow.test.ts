// 2,000 steps of uneven lengths, with validation every 50: nothing may keep growing.
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { describe, expect, test, vi } from "vitest";
import { MemoryPlan } from "../../dist/compute/lowering/memory.js";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { trainHere } from "../support/runs.js";
import { taggerFiles } from "./tagger.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

const sentences = String(taggerFiles["atis.conllu"]).trimEnd().split("\n\n");
const work = new Workspace({
  ...taggerFiles,
  "atis.conllu": Array.from({ length: 50 }, (_, i) => `${sentences[i % sentences.length]}\n\n`).join(""),
});

for (const device of ["cpu", "webgpu"] as const) {
  (device === "cpu" ? describe : describeWithWebGpu)(device, () => {
    test("the heap, device memory and compiled programs level off", { timeout: 300_000 }, async () => {
      // Every program and every buffer of either device comes through these.
      const spies = [vi.spyOn(MemoryPlan.prototype, "place"), vi.spyOn(MemoryPlan.prototype, "reserve")];
      const samples: { calls: number[]; bytes: number }[] = [];
      await trainHere(work, device, {
        device,
        set: ["train={passes: 40, batchSize: 1, best: cost}", `data.validation=${work.path("atis.conllu")}`],
        watch({ event, pass }) {
          if (event !== "pass" || (pass !== 10 && pass !== 40)) return;
          collectGarbage();
          const { heapUsed, external } = process.memoryUsage();
          samples.push({ calls: spies.map(({ mock }) => mock.calls.length), bytes: heapUsed + external });
        },
      });
      const [early, late] = samples;
      expect(early.calls[0]).toBeGreaterThan(3);
      expect(late.calls).toEqual(early.calls);
      expect(late.bytes - early.bytes).toBeLessThan(1 << 20);
      vi.restoreAllMocks();
    });
  });
}
