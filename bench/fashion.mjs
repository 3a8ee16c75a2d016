// The whole of fashion.yaml, from the command to its exit, beside the same job in PyTorch.
import { resolve } from "node:path";
import { eventIn, here, printTable, setting, wholeRun } from "./programs.mjs";

export function compareFashion({ flags, precisions, scull, torch }) {
  const folder = resolve(flags.fashion);
  const ours = (precision) => (out) =>
    scull(
      "train",
      here("fashion.yaml"),
      `--out=${out}`,
      ...setting({ "data.dir": folder, "train.precision": precision }),
    );
  const runs = [
    ["PyTorch", (out) => torch("torch_fashion.py", folder, out)],
    ...precisions.map((precision) => [`scull ${precision}`, ours(precision)]),
  ];
  // The first round may find the caches of files and of shaders empty.
  for (const round of ["first", "second"]) {
    const results = runs.map(([name, run]) => ({ name, ...wholeRun(run) }));
    const rows = results.map(({ name, events, seconds }) => {
      const passes = events.filter(({ event }) => event === "pass").map((pass) => pass.seconds);
      const cells = {
        seconds,
        "in passes": passes.reduce((sum, one) => sum + one, 0),
        "in the first": passes[0],
        accuracy: eventIn(events, "done")?.test.accuracy,
        "seconds ÷ PyTorch's": seconds / results[0].seconds,
      };
      return [name, seconds ? cells : {}];
    });
    printTable(`Fashion-MNIST from command to saved model, ${round} run`, rows);
  }
}
