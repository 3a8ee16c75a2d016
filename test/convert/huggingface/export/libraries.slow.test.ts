// The real transformers, PEFT and sentence-transformers load what scull exports, and give scull's outputs.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { openDevice } from "../../../../dist/compute/index.js";
import { Model } from "../../../../dist/inference/index.js";
import { largestDifference } from "../../../checkpoint/weights/support.js";
import { Workspace } from "../../../support/cli.js";
import { describeWithPytorch } from "../../../support/programs.js";
import { expectClose, FIXTURES, LIMIT, predictions, recordedIn, valuesOf } from "../support.js";
import { CLASSES, exportOf, tune, type Tuning, withOneLogit, withScaledNumber, withTwoTowers } from "./support.js";

const classes = { type: "classes", classes: CLASSES } as const;
const oneNumber = { type: "numbers", size: 1 } as const;

const tunings: Record<string, Tuning> = {
  "bert-one-logit": { from: "bert", head: oneNumber, edit: withOneLogit },
  "bert-scaled-number": { from: "bert", head: oneNumber, edit: withScaledNumber },
  "bert-lora-and-norms": {
    from: "bert",
    head: classes,
    lora: { train: ["head", "pooler", "body.layers.*.norm1"] },
    edit: (job) => (job.inputs.text.maxLength = 12),
  },
  "sentence-bert-towers": { from: "sentence-bert", lora: {}, edit: withTwoTowers },
  "gpt2-lora": { from: "gpt2", lora: {} },
  "gpt2-lora-apart": {
    from: "gpt2",
    lora: { targets: ["*.query", "body.layers.1.attention.value", "*.down", "head"] },
  },
  "llama-lora-16-bits": { from: "llama", lora: { targets: ["*.attention", "*.mlp"], bits: 16 } },
  "qwen2-in-full": { from: "qwen2" },
  "qwen2-lora-and-table": { from: "qwen2", lora: { train: ["body.words"] } },
  "qwen2-lora-classifier": { from: "qwen2", head: classes, lora: {} },
  "vit-lora": { from: "vit", head: classes, lora: { train: ["head", "body.patches.class_token"] } },
};

const exports = Object.entries(tunings).flatMap(([run, tuning]) => [
  { name: `${run}-merged`, run, isAdapter: false, ...tuning },
  ...(tuning.lora ? [{ name: `${run}-adapter`, run, isAdapter: true, ...tuning }] : []),
]);

const rowsOf = (from: string): Record<string, string>[] => recordedIn(join(FIXTURES, from)).rows;

describeWithPytorch("Hugging Face's libraries", () => {
  const work = new Workspace();
  let theirs: Record<string, { oddKeys: string[]; classes: string[]; outputs: number[]; withoutAdapters?: number[] }>;

  async function predict(
    run: string,
    { from, head }: Tuning,
  ): Promise<{ outputs: number[]; classes?: readonly string[] }> {
    const device = await openDevice("cpu", { threads: 1 });
    const model = await Model.load(work.path(run), device);
    const generates = !head && recordedIn(join(FIXTURES, from)).greedy !== undefined;
    const options = generates ? { layer: "head" } : from === "sentence-bert" ? { layer: "body" } : {};
    const found = await predictions(model, rowsOf(from), options, FIXTURES).finally(() => device.close());
    // The output at a token is transformers' at the one before.
    if (generates) return { outputs: valuesOf(found.map(({ output }) => ({ output: output.slice(1) }))) };
    return { outputs: valuesOf(found), classes: from === "sentence-bert" ? undefined : model.classes[0] };
  }

  beforeAll(async () => {
    for (const [run, tuning] of Object.entries(tunings)) await tune(work, run, tuning);
    const cases = {};
    for (const { name, run, from, isAdapter } of exports) {
      expect((await exportOf(work, run, name, ...(isAdapter ? ["--adapter"] : []))).refusal).toBeUndefined();
      const rows = rowsOf(from).map((row) => (row.image ? { image: join(FIXTURES, row.image) } : row));
      cases[name] = { folder: work.path(name), rows, base: isAdapter ? join(FIXTURES, from) : undefined };
    }
    work.write("cases.json", JSON.stringify(cases));
    const { stdout } = await promisify(execFile)(
      process.env.SCULL_TEST_PYTORCH!,
      [join(import.meta.dirname, "load.py"), work.path("cases.json")],
      { env: { ...process.env, HF_HUB_OFFLINE: "1", OMP_NUM_THREADS: "1" }, maxBuffer: 1 << 26 },
    );
    theirs = JSON.parse(stdout);
  }, 300_000);

  test.for(exports)("$name", async ({ name, run, isAdapter }) => {
    const ours = await predict(run, tunings[run]);
    const { oddKeys, classes, outputs, withoutAdapters } = theirs[name];
    expect(oddKeys).toEqual([]);
    expectClose(outputs, ours.outputs, name);
    if (ours.classes) expect(classes).toEqual(ours.classes);
    if (isAdapter) expect(largestDifference(withoutAdapters!, outputs)).toBeGreaterThan(20 * LIMIT);
  });
});
