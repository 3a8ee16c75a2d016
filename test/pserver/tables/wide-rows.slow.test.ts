// Rows so wide that those of all a job's ids would not fit the 128 MiB buffer of a software adapter.
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { trainHere } from "../../support/runs.js";
import { csv, idsOf, JOB } from "./support.js";

const work = new Workspace({ "job.yaml": JOB, "clicks.csv": csv(range(20_000).map((i) => `u${i},i${i},${i % 2}\n`)) });

describeWithWebGpu("on WebGPU", () => {
  test("wide rows expire, and the others are saved with their ids", async () => {
    const set = [
      "layers.embed={type: embedding, size: 512, capacity: 8192, expireAfter: 1, pool: sum}",
      "layers.hidden.size=1",
      "optimizer={type: adam}",
      "train={batchSize: 1999, shuffle: false}",
    ];
    await trainHere(work, "wide", { set, device: "webgpu" });
    const last = range(10).flatMap((i) => [`i${19_990 + i}`, `u${19_990 + i}`]);
    expect((await idsOf(work.path("wide"))).map(({ id }) => id).sort()).toEqual(last.sort());
  });
});
