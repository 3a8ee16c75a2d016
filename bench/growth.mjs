// What ten times the batch, the weights or the rows cost, each as a ratio of two times.
import { eventIn, here, printTable, setting, wholeRun } from "./programs.mjs";

const batch = (size, rows) => ({ "train.batchSize": size, "data.rows": rows });
const width = (size) => ({ "layers.fc1.size": size, "layers.fc2.size": size });
const table = (rows) => ({ "layers.embed.rows": rows, "inputs.slots.below": rows });

/** A model, and its settings before and after. A width of 3,937 gives mlp ten times its weights, within a thousandth. */
const STEPS = {
  "batch of mlp": ["mlp", batch(256, 10_240), batch(2560, 10_240)],
  "batch of smallnet": ["smallnet", batch(128, 5120), batch(1280, 5120)],
  "weights of mlp": ["mlp", width(1024), width(3937)],
  "table of ctr": ["ctr", table(400_000), table(4_000_000)],
};
const ROWS = [10_240, 102_400];

export function measureGrowth({ precisions, scull }) {
  const row = (name, [before, after]) => [name, { before, after, ratio: after / before }];
  for (const precision of precisions) {
    const job = (model, values) => [
      here(`jobs/${model}.yaml`),
      ...setting({ "train.precision": precision, ...values }),
    ];
    const steps = Object.entries(STEPS).map(([name, [model, ...sizes]]) =>
      row(
        `${name}: a step`,
        sizes.map((values) => eventIn(scull("time", ...job(model, values)), "time")?.msPerStep),
      ),
    );
    // The first pass warms up.
    const runs = ROWS.map((rows) =>
      wholeRun((out) => scull("train", ...job("mlp", { "data.rows": rows, "train.passes": 2 }), `--out=${out}`)),
    );
    printTable(`Ten times the size, in ${precision}, in milliseconds`, [
      ...steps,
      row(
        "rows of mlp: the second pass",
        runs.map(({ events }) => 1000 * eventIn(events, "pass")?.seconds),
      ),
      row(
        "rows of mlp: the command",
        runs.map(({ seconds }) => 1000 * seconds),
      ),
    ]);
  }
}
