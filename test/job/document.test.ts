// Reading job files and overrides, and the exact words in which each kind of fault is reported.
import { join, sep } from "node:path";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { UsageError } from "../../dist/files/index.js";
import { createDocument, parseOverride } from "../../dist/job/index.js";
import { readJobSource } from "../../dist/job/source.js";
import { scratchFolder } from "../support/scratch.js";

const size = z.int().positive();
const layer = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("fc"), size, activation: z.enum(["relu", "tanh"]).optional() }),
  z.strictObject({ type: z.literal("maxPool"), size: z.union([size, z.array(size).length(2)]) }),
]);
const schema = z.strictObject({
  dir: z.string().optional(),
  layers: z.record(z.string().regex(/^[a-z]\w*$/, "expected a name that starts with a letter"), layer).default({}),
  evaluators: z.array(z.union([z.enum(["accuracy", "auc"]), z.strictObject({ topK: size })])).default([]),
  train: z
    .strictObject({ passes: size.default(1), warmup: z.int().default(0), learningRate: z.number().default(0.1) })
    .refine(({ passes, warmup }) => warmup <= passes, { path: ["warmup"], error: "exceeds passes" })
    .prefault({}),
});

const JOB = `# A comment.
layers:
  hidden: { type: fc, size: 8, activation: relu }
  out:
    type: fc
    size: 2
evaluators: [accuracy, { topK: 5 }]
train: { passes: 3, learningRate: 1e-3 }
`;
const VALUE = {
  layers: { hidden: { type: "fc", size: 8, activation: "relu" }, out: { type: "fc", size: 2 } },
  evaluators: ["accuracy", { topK: 5 }],
  train: { passes: 3, warmup: 0, learningRate: 0.001 },
};

async function read(content: string | Uint8Array, sets: string[] = [], name = "job.yaml") {
  const file = join(scratchFolder({ [name]: content }), name);
  return createDocument(file, await readJobSource(file), sets.map(parseOverride), schema);
}

/** The message of a UsageError, without the scratch folder. */
function messageOf(error: unknown): string {
  expect(error).toBeInstanceOf(UsageError);
  return (error as Error).message.replaceAll(new RegExp(`^.*scull-\\w+\\${sep}`, "gm"), "");
}

const refusal = (reading: Promise<unknown>): Promise<string> => reading.then(() => "accepted", messageOf);

describe("a job file", () => {
  test.each([
    ["YAML", "job.yaml", JOB],
    ["a BOM and CRLF", "job.yml", `\uFEFF${JOB.replaceAll("\n", "\r\n")}`],
    ["CR alone", "job.yaml", JOB.replaceAll("\n", "\r")],
    ["a YAML 1.1 directive", "job.yaml", `%YAML 1.1\n---\n${JOB}`],
    ["JSON on one line", "job.json", JSON.stringify(VALUE)],
    ["JSON indented with tabs", "job.json", `\uFEFF${JSON.stringify(VALUE, null, "\t")}`],
    ["an ES module", "my #1 job.mjs", `export default { ...${JSON.stringify(VALUE)}, dir: undefined };`],
    ["a CommonJS module", "job.cjs", `module.exports = ${JSON.stringify(VALUE)};`],
  ])("may be %s", async (_, name, content) => {
    expect((await read(content, [], name)).value).toStrictEqual(VALUE);
  });

  test("may use aliases and merges, which an override does not reach through", async () => {
    const job = "layers:\n  a: &fc { type: fc, size: 4 }\n  b: *fc\n  c: { <<: *fc, size: 5 }";
    const { layers } = (await read(job, ["layers.a.size=6"])).value;
    expect(Object.values(layers).map(({ size }) => size)).toEqual([6, 4, 5]);
  });

  // prettier-ignore
  test.each([
    ["trian: {}", '1:1: trian: unknown key; did you mean "train"?'],
    ["train: { epochs: 2 }", '1:10: train.epochs: unknown key; expected "passes", "warmup" or "learningRate"'],
    ["train: { passes:2 }", '1:10: train.passes:2: unknown key; put a space after the ":"'],
    ["layers:\n  a: { type: fc, szie: 2 }", '2:18: layers.a.szie: unknown key; did you mean "size"?'],
    ["layers:\n  a: { tpye: fc, size: 2 }", '2:8: layers.a.tpye: unknown key; did you mean "type"?'],
    ["layers:\n  a: { type: fc }", "2:3: layers.a.size: missing; expected a number"],
    ["layers:\n  a: { size: 2 }", '2:3: layers.a.type: missing; expected "fc" or "maxPool"'],
    ["layers:\n  a: { type: maxpool }", '2:8: layers.a.type: expected "fc" or "maxPool", found "maxpool"; did you mean "maxPool"?'],
    ["layers:\n  a: { type: fc, size: 1, activation: ReLU }", '2:27: layers.a.activation: expected "relu" or "tanh", found "ReLU"; did you mean "relu"?'],
    ["layers:\n  a: fc", '2:3: layers.a: expected a mapping, found "fc"'],
    ["layers:\n  _a: { type: fc, size: 1 }", '2:3: layers._a: expected a name that starts with a letter, found "_a"'],
    ["layers:\n  a: { type: maxPool, size: big }", '2:23: layers.a.size: expected a number or a list, found "big"'],
    ["layers:\n  a: { type: maxPool, size: [2] }", "2:23: layers.a.size: expected exactly 2 items, found a list of 1"],
    ["layers:\n  a: { type: maxPool, size: [2, x] }", '2:33: layers.a.size.1: expected a number, found "x"'],
    ["evaluators: [auc, acuracy]", '1:19: evaluators.1: expected "accuracy", "auc" or a mapping, found "acuracy"; did you mean "accuracy"?'],
    ["evaluators:\n  - topk: 5", '2:5: evaluators.0.topk: unknown key; did you mean "topK"?'],
    ["evaluators:", "1:1: evaluators: expected a list, found nothing"],
    ["train: { passes: 0 }", "1:10: train.passes: expected more than 0, found 0"],
    ["train: { passes: 1.5 }", "1:10: train.passes: expected a whole number, found 1.5"],
    ["train: { learningRate: .nan }", "1:10: train.learningRate: expected a number, found NaN"],
    ["train: { warmup: 2 }", "1:10: train.warmup: exceeds passes"],
    ["dir: 2024", "1:1: dir: expected text, found 2024; to make it text, put it in quotes"],
    ["dir: a\ntrain: {}\n'dir': b", '3:1: the key "dir" is repeated; its first use is on line 1'],
    ["train:\n\tpasses: 2\n\twarmup: 1\ndir: a", "2:1: indented with a tab; use spaces"],
    ...["dir:\u00A0a\ntrain: {}", '// a note\n{ "dir": "a" }'].map((text) => [
      text,
      '1:1: expected "key: value", with an ordinary space after the colon, or a comment after "#"',
    ]),
    ["dir: a\n---\ndir: b", '2:1: expected one job, found a second after "---"'],
    ["dir: *.csv", "1:6: *.csv names no anchor; quote text that starts with *"],
    ["dir: !env HOME", "1:6: Unresolved tag: !env"],
    ["[a]: 1", "1:1: expected a name as the key"],
    ["- dir: a", "1:1: expected a job's keys and values, found a list of 1"],
    ["layers:\n  __proto__: { type: fc, size: 1 }", "2:3: layers.__proto__: this name is not allowed"],
    ["train: &self { again: *self }", "1:1: train: nested more than 32 levels deep, or holds itself"],
    ["", " expected a job, but the file is empty"],
    ["# Only a comment.\n", " expected a job, but the file is empty"],
  ])("%j is refused", async (job, message) => {
    expect(await refusal(read(job))).toBe(`job.yaml:${message}`);
  });

  const levels = Array.from({ length: 30 }, (_, i) => i + 1);
  const doubling = (level: (i: number) => string): string => `a0: &a0 { x: 1 }\n${levels.map(level).join("\n")}`;

  test.each([
    ["an unclosed brace", "dir: a\ntrain: { passes: 2\n", /^job.yaml:3:1: .*}/],
    ["deep nesting", `dir: ${"[".repeat(40)}${"]".repeat(40)}`, /^job.yaml:1:38: nested more than 32/],
    ["nesting deeper than the stack", `dir: ${"[".repeat(50_000)}${"]".repeat(50_000)}`, /nested more than 32/],
    ["aliases that double", doubling((i) => `a${i}: &a${i} [*a${i - 1}, *a${i - 1}]`), /aliases cannot be expanded/],
    ["merges that double", doubling((i) => `a${i}: &a${i} { <<: [*a${i - 1}, *a${i - 1}] }`), /cannot be expanded/],
    ["too many aliases", `dir: &a x\nevaluators: [${"*a,".repeat(1001)}]`, /^job.yaml:2:3014: more than 1000 aliases/],
    ["too many bytes", `#${"x".repeat(1 << 20)}`, /at most 1 MiB, found 1048577 bytes/],
    ["another encoding", Buffer.from("dir: café", "latin1"), /^job.yaml: expected a job in UTF-8/],
  ])("with %s is refused", async (_, job, message) => {
    expect(await refusal(read(job))).toMatch(message);
  });

  test.each([
    ["export default { trian: {} };", 'trian: unknown key; did you mean "train"?'],
    ["export const job = {};", "expected the job as its default export, found none"],
    ["export default () => ({});", "expected a job's keys and values, found a JavaScript function"],
    ["throw new RangeError('no layers');", "cannot be loaded: RangeError: no layers"],
    ["export default { dir: Array(100_000).fill(1) };", "holds more than 100000 values"],
    [
      "export default { train: new Map() };",
      "train: expected text, a number, true, false, a list or a mapping, found a JavaScript Map",
    ],
  ])("the module %j is refused", async (job, message) => {
    expect(await refusal(read(job, [], "job.mjs"))).toBe(`job.mjs: ${message}`);
  });

  test("must exist, and be no folder", async () => {
    const folder = scratchFolder({ "jobs/job.yaml": JOB });
    const open = (name: string): Promise<string> => refusal(readJobSource(join(folder, name)));
    expect(await open("job.yaml")).toBe("job.yaml: no such file or directory");
    expect(await open("jobs")).toBe("jobs: expected a job file, found a folder");
  });

  test("has all its faults listed in the file's order, up to 20", async () => {
    const layers = levels.map((i) => `  l${i}: { type: fc, size: 0 }`).join("\n");
    const lines = (await refusal(read(`train: 1\nlayers:\n${layers}`))).split("\n");
    expect(lines.map((line) => line.split(":")[1]).slice(0, 3)).toEqual(["1", "3", "4"]);
    expect(lines.slice(20)).toEqual(["and 11 more; only the first 20 faults are listed"]);
  });
});

describe("an override", () => {
  test.each([
    ["3", 3],
    ["1e-3", 0.001],
    ["false", false],
    ["null", null],
    ["[a, 0..63, 2]", ["a", "0..63", 2]],
    ["{ type: fc }", { type: "fc" }],
    ["'2024'", "2024"],
    ...["C:\\data\\new", "D:", "runs #2", "5 #2", "#1", "a: b", "a=b", "*.csv", "~", "- x", "@x", "%TEMP%", "---"].map(
      (text) => [text, text],
    ),
  ])("reads the value %s", (text, value) => {
    expect(parseOverride(`a.b=${text}`)).toEqual({ path: ["a", "b"], value, flag: `--set a.b=${text}` });
  });

  test("makes parents, and the last one wins", async () => {
    const { value } = await read("train:", [
      "layers.a.type=fc",
      "layers.a.size=1",
      "layers.a.size=2",
      "train.passes=4",
    ]);
    expect(value).toMatchObject({ layers: { a: { type: "fc", size: 2 } }, train: { passes: 4 } });
  });

  test("removes keys and changes lists", async () => {
    const sets = ["layers.hidden=null", "train.passes=null", "dir=null", "evaluators.2=auc", "evaluators.0=null"];
    expect((await read(JOB, sets)).value).toStrictEqual({
      layers: { out: VALUE.layers.out },
      evaluators: [{ topK: 5 }, "auc"],
      train: { ...VALUE.train, passes: 1 },
    });
  });

  test.each([
    ["train.passes", "expected PATH=VALUE, such as train.passes=3"],
    ["train..passes=1", "expected PATH=VALUE, such as train.passes=3"],
    ["dir=", 'expected a value after "="; null removes a key'],
    ["train={ passes: 1, passes: 2 }", 'the key "passes" is repeated; its first use is on line 1'],
    ["train.passes=many", 'train.passes: expected a number, found "many"'],
    ["train={ pases: 1 }", 'train.pases: unknown key; did you mean "passes"?'],
    ["trian.passes=1", 'trian: unknown key; did you mean "train"?'],
    ["layers.extra.type=fc", "layers.extra.size: missing; expected a number"],
    ["layers.out.size=null", "layers.out.size: missing; expected a number"],
    ["train.pases=null", 'train.pases: the job has no such key to remove; did you mean "passes"?'],
    ["train.passes.count=1", 'train.passes: is 3, so it has no "count"'],
    ["evaluators.3=auc", 'evaluators: is a list, so expected an index from 0 to 2, found "3"'],
    ["evaluators.length=0", 'evaluators: is a list, so expected an index from 0 to 2, found "length"'],
    ["__proto__.polluted=1", "__proto__: this name is not allowed"],
    ["train={ __proto__: { polluted: 1 } }", "train.__proto__: this name is not allowed"],
    ["constructor.prototype.polluted=1", 'constructor: unknown key; expected "dir", "layers", "evaluators" or "train"'],
  ])("%s is refused", async (set, message) => {
    expect(await refusal(read(JOB, [set]))).toBe(`--set ${set}: ${message}`);
    expect({}).not.toHaveProperty("polluted");
  });
});

test("a fault found later names its line, its nearest ancestor's, or its flag", async () => {
  const document = await read(JOB, ["layers.hidden.size=9"]);
  const error = (...path: PropertyKey[]): string => messageOf(document.error(path, "wrong"));
  expect(error("layers", "out", "size")).toBe("job.yaml:6:5: layers.out.size: wrong");
  expect(error("layers", "out", "input")).toBe("job.yaml:4:3: layers.out.input: wrong");
  expect(error("evaluators", 1)).toBe("job.yaml:7:24: evaluators.1: wrong");
  expect(error("layers", "hidden")).toBe("job.yaml:3:3: layers.hidden: wrong");
  expect(error("layers", "hidden", "size")).toBe("--set layers.hidden.size=9: layers.hidden.size: wrong");
  expect(error()).toBe("job.yaml:2:1: wrong");
});

test("a job in TypeScript is refused with the remedy", async () => {
  const folder = scratchFolder({ "job.ts": "export default {};" });
  await expect(readJobSource(join(folder, "job.ts"))).rejects.toThrow("compile a job in TypeScript first");
});
