// How far each precision ends from the weights of PyTorch in float64, on the parity cases that torch_parity.py has.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { TensorFile } from "../dist/files/index.js";
import { eventIn, here, printTable } from "./programs.mjs";

const CASES = ["mlp", "cnn", "batchnorm", "lstm", "gru", "sparse"];

async function largestDifference(...paths) {
  const files = await Promise.all(paths.map((path) => TensorFile.open(path)));
  let largest = 0;
  for (const name of files[0].tensors.keys()) {
    const [expected, found] = await Promise.all(
      files.map(async (file) => new Float32Array(await file.slice(name, "F32"))),
    );
    largest = expected.reduce((most, value, i) => Math.max(most, Math.abs(value - found[i])), largest);
  }
  await Promise.all(files.map((file) => file.close()));
  return largest;
}

export async function compareParity({ precisions, scull, torch }) {
  const theirs = torch("torch_parity.py");
  const scratch = await mkdtemp(join(tmpdir(), "scull-bench-"));
  const rows = [];
  for (const name of CASES) {
    const [job, init, expected] = ["job.yaml", "init.safetensors", "expected.safetensors"].map((file) =>
      here(`../test/parity/cases/${name}/${file}`),
    );
    const cells = {};
    for (const precision of precisions) {
      const out = join(scratch, `${name}-${precision}`);
      const events = scull("train", job, `--init=${init}`, `--out=${out}`, `--set=train.precision=${precision}`);
      if (eventIn(events, "done"))
        cells[`scull ${precision}`] = await largestDifference(expected, join(out, "model.safetensors"));
      cells[`PyTorch ${precision}`] = theirs.find((line) => line.case === name)?.[precision];
    }
    rows.push([name, cells]);
  }
  await rm(scratch, { recursive: true });
  printTable("The largest difference from the weights in float64", rows);
}
