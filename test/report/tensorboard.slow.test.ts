// What TensorBoard itself reads in runs' folders.
import { execFileSync } from "node:child_process";
import { copyFileSync, cpSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { describeWithPytorch } from "../support/programs.js";
import { heartFiles, metricsOf, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);

describeWithPytorch("TensorBoard", () => {
  let runs: Record<string, Record<string, [step: number, value: number][]>>;

  beforeAll(async () => {
    await trainHere(work, "plain", { set: [`data.validation=${work.path("heart_scale")}`] });
    await trainHere(work, "long", {
      job: "linear.yaml",
      set: ["train.batchSize=1", "train.passes=1", "train.shuffle=false"],
    });
    work.write("first", heartFiles.heart_scale.split("\n").slice(0, 128).join("\n"));
    await trainHere(work, "short", {
      job: "linear.yaml",
      set: ["train.batchSize=1", "train.shuffle=false", `data.train=${work.path("first")}`],
    });

    // As after a crash, the events go beyond the checkpoint. Other slices tell the steps that are done again.
    await trainHere(work, "rewound", { set: ["train.passes=2"] });
    copyFileSync(work.path("rewound/checkpoint.safetensors"), work.path("early"));
    await trainHere(work, "rewound", { reuse: "resume" });
    copyFileSync(work.path("early"), work.path("rewound/checkpoint.safetensors"));
    await trainHere(work, "rewound", { reuse: "resume", set: ["train.passes=4", "cluster.slices=2"] });

    await trainHere(work, "overwritten");
    await trainHere(work, "overwritten", { job: "linear.yaml", reuse: "overwrite" });

    await trainHere(work, "source", { set: ["train.passes=2"] });
    cpSync(work.path("source"), work.path("older"), {
      recursive: true,
      filter: (path) => !/tfevents|report\.html/.test(path),
    });
    await trainHere(work, "older", { reuse: "resume" });

    const script = join(import.meta.dirname, "read_events.py");
    runs = JSON.parse(
      execFileSync(process.env.SCULL_TEST_PYTORCH!, [script, work.path()], { encoding: "utf8", timeout: 100_000 }),
    );
  }, 180_000);

  const passesOf = (run: string, value = (event: Record<string, any>): number => event.cost) =>
    metricsOf(work.path(run)).flatMap((event) =>
      event.event === "pass" ? [[event.step, Math.fround(value(event))]] : [],
    );

  test("has the costs, the scores, the learning rate and the speed", () => {
    const { test: scores } = metricsOf(work.path("plain")).at(-1)!;
    expect(runs.plain).toEqual({
      "train/cost": passesOf("plain"),
      "train/learningRate": passesOf("plain", ({ pass }) => (pass > 3 ? 0.009 : 0.01)),
      "train/rowsPerSecond": [10, 20, 30, 40, 50].map((step) => [step, expect.toSatisfy((speed) => speed > 0)]),
      ...Object.fromEntries(
        ["cost", "accuracy", "auc"].flatMap((name) => [
          [`validation/${name}`, passesOf("plain", ({ validation }) => validation[name])],
          [`test/${name}`, [[50, Math.fround(scores[name])]]],
        ]),
      ),
    });
  });

  test("has points within a long pass, each the mean since the last", () => {
    expect(runs.long["train/recentCost"]).toEqual([passesOf("short")[0], [256, expect.any(Number)]]);
  });

  test.for([
    ["rewound", 4],
    ["overwritten", 2],
    ["older", 5],
  ] as const)("has each pass of a run that is %s once", ([run, passes]) => {
    expect(runs[run]["train/cost"]).toEqual(passesOf(run));
    expect(runs[run]["train/cost"]).toHaveLength(passes);
  });
});
