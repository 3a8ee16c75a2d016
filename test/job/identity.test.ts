// Which changes make a job another training, which may not resume the first.
import { expect, test } from "vitest";
import { changesBetween } from "../../dist/job/identity.js";
import { jobSchema } from "../../dist/job/schema.js";

const jobWith = (options: object) =>
  jobSchema.parse({
    data: { format: "csv", train: "rows.csv" },
    inputs: { x: { type: "dense" }, label: { type: "class" } },
    blocks: { unit: { layers: { inner: { type: "fc", size: 2, bias: "$recompute" } } } },
    layers: { stack: { type: "block", block: "unit", with: { recompute: true }, ...options } },
    cost: { type: "crossEntropy", label: "label" },
    optimizer: { type: "sgd" },
  });

test("recomputing a block is no change, but an argument that has the same name is one", () => {
  expect(changesBetween(jobWith({}), jobWith({ recompute: true }))).toEqual([]);
  expect(changesBetween(jobWith({}), jobWith({ with: { recompute: false } }))).toEqual([
    { path: ["layers", "stack", "with", "recompute"], from: true, to: false },
  ]);
});
