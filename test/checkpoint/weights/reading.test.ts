// What import makes of files of weights, good and bad.
import { readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { create, extract } from "tar";
import { describe, expect, test } from "vitest";
import { UsageError } from "../../../dist/files/index.js";
import { concatChunks } from "../../../dist/checkpoint/state.js";
import { openWeights } from "../../../dist/checkpoint/weights/open.js";
import { factsOf, tensorsOf } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { dense, fixture, importIn, jobOf, paddleRecord, safetensors, type Tensors } from "./support.js";

const ARCHIVE = readFileSync(fixture("paddle/fit_a_line.tar"));
const NPY = readFileSync(fixture("data/npy/10-float32.npy"));

const lineOf = (features: number, size = 1): string =>
  jobOf({ x: dense(features), y: dense(size) }, { out: { type: "fc", size } });

const floats = (shape: number[], ...values: number[]): Tensors[string] => ["F32", shape, Float32Array.from(values)];
const LINE = { "out.weight": floats([1, 2], 1, 2), "out.bias": floats([1], 3) };

/** The tensors of the model that is imported from "weights", a file or a folder. */
async function imported(job: string, files: Record<string, Uint8Array | string>, ...set: string[]) {
  const folder = scratchFolder({ "job.json": job, ...files });
  const notes = await importIn(folder, join(folder, "weights"), ...set);
  const tensors = Object.entries(await tensorsOf(join(folder, "run"))).map(([name, values]) => [name, [...values]]);
  return { notes, folder, tensors: Object.fromEntries(tensors) as Record<string, number[]> };
}

async function contentsOf(path: string): Promise<Record<string, { shape: number[]; values: number[] }>> {
  const weights = await openWeights(path);
  const contents = [];
  for (const [name, { shape }] of weights.tensors)
    contents.push([name, { shape, values: [...(await concatChunks(weights.chunks(name)))] }]);
  await weights.close();
  return Object.fromEntries(contents);
}

describe("safetensors", () => {
  test.for<[string, ArrayBufferView, number[]]>([
    ["F64", Float64Array.of(0.1, -2), [Math.fround(0.1), -2]],
    ["F16", Uint16Array.of(0xc100, 0x0001), [-2.5, 2 ** -24]],
    ["BF16", Uint16Array.of(0xc020, 0x7f00), [-2.5, 2 ** 127]],
  ])("%s is read as F32, and a batch counter is passed over", async ([dtype, values, expected]) => {
    const counter: Tensors[string] = ["I64", [], BigInt64Array.of(7n)];
    const weights = safetensors({ ...LINE, "out.weight": [dtype, [1, 2], values], "bn.num_batches_tracked": counter });
    expect((await imported(lineOf(2), { weights })).tensors).toEqual({ "out.weight": expected, "out.bias": [3] });
  });

  test("a tensor of several chunks keeps its order", async () => {
    const bits = Uint16Array.from({ length: 600_000 }, (_, i) => 0x3f80 + (i % 127));
    const folder = scratchFolder({ weights: safetensors({ w: ["BF16", [bits.length], bits] }) });
    const { values } = (await contentsOf(join(folder, "weights"))).w;
    expect([values.length, values.findIndex((value, i) => value !== 1 + (i % 127) / 128)]).toEqual([600_000, -1]);
  });

  test.for([0x0280, 0x8b1f])("a header of %i bytes is not taken for another format's signature", async (length) => {
    const header = JSON.stringify({ w: { dtype: "F32", shape: [1], data_offsets: [0, 4] } }).padEnd(length);
    const bytes = Buffer.concat([Buffer.alloc(8), Buffer.from(header), Buffer.from("0000803f", "hex")]);
    bytes.writeUInt32LE(length);
    expect(await contentsOf(join(scratchFolder({ bytes }), "bytes"))).toEqual({ w: { shape: [1], values: [1] } });
  });
});

describe(".npy", () => {
  test("NumPy's own files give their values", async () => {
    const contents = Object.entries(await contentsOf(fixture("data/npy")));
    expect(contents.map(([name, { shape, values }]) => [name, shape, values.slice(0, 3)])).toEqual([
      ["10-float16", [10], [181, 89, 22]],
      ["10-float32", [10], [86, 46, 10]],
      ["10-int64", [10], [178, 229, 62]],
      ["4x4x4x4x4-float32", [4, 4, 4, 4, 4], [180, 105, 201]],
    ]);
  });

  test("a folder's files are named after the tensors, and hidden ones are passed over", async () => {
    const files = { "weights/norm.weight.npy": NPY, "weights/norm.bias.NPY": NPY, "weights/._norm.bias.npy": "junk" };
    const job = jobOf({ x: dense(10), y: dense(10) }, { norm: { type: "layerNorm" } });
    const { tensors } = await imported(job, { ...files, "weights/notes.txt": "" });
    expect([tensors["norm.weight"][0], tensors["norm.bias"][1]]).toEqual([86, 46]);
  });
});

describe("Paddle's fit_a_line", () => {
  const NAME = "init.names.out=___fc_layer_0__";
  const expectLine = ({ "out.weight": weight, "out.bias": bias }: Record<string, number[]>): void =>
    expect([weight.length, weight[0], weight[1], weight[12], ...bias]).toEqual(
      [13, -0.81704, 2.0272763, -10.864289, 22.632673].map(Math.fround),
    );

  test.for([
    ["an archive", ARCHIVE],
    ["a gzipped one", gzipSync(ARCHIVE)],
  ] as const)("%s gives its values", async ([, weights]) => {
    expectLine((await imported(lineOf(13), { weights }, NAME)).tensors);
  });

  test("so do a pass folder, an archive of one, and an archive that was unpacked", async () => {
    const { folder, tensors } = await imported(
      lineOf(13),
      {
        "weights/___fc_layer_0__.w0": readFileSync(fixture("paddle/___fc_layer_0__.w0")),
        "weights/___fc_layer_0__.wbias": paddleRecord([22.632673], Float64Array),
        "weights/done": "PaddlePaddle 0.9.0",
        "weights/trainer_config.py": "settings(batch_size=2)",
        "weights/pserver.0000": paddleRecord([0, 0]),
      },
      NAME,
    );
    expectLine(tensors);
    create({ sync: true, cwd: folder, file: join(folder, "pass.tar") }, ["weights"]);
    expectLine((await imported(lineOf(13), { weights: readFileSync(join(folder, "pass.tar")) }, NAME)).tensors);
    const unpacked = scratchFolder();
    extract({ sync: true, cwd: unpacked, file: fixture("paddle/fit_a_line.tar") });
    const files = readdirSync(unpacked).map((name) => [`weights/${name}`, readFileSync(join(unpacked, name))]);
    expectLine((await imported(lineOf(13), Object.fromEntries(files), NAME)).tensors);
  });

  test("a layer of the same size but another shape is refused", async () => {
    const job = jobOf({ x: dense(1), y: dense(13) }, { out: { type: "fc", size: 13, bias: false } });
    const table = jobOf(
      { x: { type: "ids", shape: [1], below: 1 }, y: dense(13) },
      { out: { type: "embedding", size: 13 } },
    );
    for (const model of [job, table])
      await expect(imported(model, { weights: ARCHIVE }, NAME)).rejects.toThrow("for Paddle's [1, 13], found [13, 1]");
  });

  test("with no map, the error gives both names", async () => {
    await expect(imported(lineOf(13), { weights: ARCHIVE })).rejects.toThrow(
      /lacks: ___fc_layer_0__\.w0, .*\n.*out\.weight \(as _out\.w0\).*\n.*init\.names/,
    );
  });
});

describe("init.names", () => {
  const renamed = (prefix: string): Buffer =>
    safetensors({ [`${prefix}.weight`]: LINE["out.weight"], [`${prefix}.bias`]: LINE["out.bias"] });

  test.for([
    ["classifier.1", "init.names.out=classifier.1"],
    ["0", "init.names.out=0"],
    ["module.out", "init.names.*=module.*"],
    ["$&ut", "init.names.o*=$&*"],
    ["head", "init.names={out.weight: head.weight, out.bias: head.bias}"],
    ["head", "init.names={'*': body.*, out: head}"],
  ])("reads %s by %s", async ([prefix, set]) => {
    const { tensors } = await imported(lineOf(2), { weights: renamed(prefix) }, set);
    expect(tensors).toEqual({ "out.weight": [1, 2], "out.bias": [3] });
  });

  test("swaps two tensors, and not again for the model that it made", async () => {
    const job = jobOf({ x: dense(1), y: dense(1) }, { a: { type: "prelu" }, b: { type: "prelu" } });
    const weights = safetensors({ "a.weight": floats([1], 1), "b.weight": floats([1], 2) });
    const set = ["init.names.a.weight=b.weight", "init.names.b=a"];
    const { tensors, folder } = await imported(job, { weights }, ...set);
    expect(tensors).toEqual({ "a.weight": [2], "b.weight": [1] });
    const model = readFileSync(join(folder, "run/model.safetensors"));
    expect((await imported(job, { weights: model }, ...set)).tensors).toEqual(tensors);
    expect((await imported(job, { weights: model }, "init.names={a: b, b: a}")).tensors["a.weight"]).toEqual([1]);
  });

  test.for([
    ["init.names.uot=head", 'init.names.uot: the model has no such tensor, or layer with tensors; did you mean "out"?'],
    ["init.names.classifier=out", "the model's name comes first"],
    ["init.names.*=head", "expected one * in both names or in neither"],
    ["init.names.out=haed", "lacks tensors of the model: out.weight (as haed.weight)"],
  ])("refuses %s", async ([set, message]) => {
    await expect(imported(lineOf(2), { weights: renamed("head") }, set)).rejects.toThrow(message);
  });
});

test("a head of another shape is left fresh if the job says so", async () => {
  const weights = safetensors(LINE);
  await expect(imported(lineOf(2, 3), { weights })).rejects.toThrow(/\[3, 2\], found \[1, 2\][^]*init\.fresh/);
  const { tensors, notes } = await imported(lineOf(2, 3), { weights }, "init.fresh=[out]");
  expect(notes).toContain("out.bias: expected the shape [3], found [1], so it is left fresh");
  expect(new Set(tensors["out.weight"].filter((value) => Math.abs(value) < Math.SQRT1_2)).size).toBe(6);
});

describe("the inputs", () => {
  const [weights, rows] = [safetensors(LINE), '{"x":[1,10],"y":0}\n{"x":[3,30],"y":1}\n'];

  test("are learned from the training data, if it is there", async () => {
    const { folder } = await imported(lineOf(2), { weights, "absent.jsonl": rows }, "inputs.x.standardize=true");
    expect((await factsOf(join(folder, "run"), "model")).encoding.x).toMatchObject({ mean: [2, 20] });
  });

  test("are otherwise as the job describes them", async () => {
    const { folder, notes } = await imported(
      lineOf(2),
      { weights },
      "data.format=libsvm",
      "inputs.x.firstIndex=1",
      "inputs.y.firstIndex=1",
    );
    expect(notes).toContain("absent.jsonl: no such file, so the inputs are as the job and the weights describe them");
    expect((await factsOf(join(folder, "run"), "model")).encoding.x).toMatchObject({ shape: [2], firstIndex: 1 });
  });

  test.for([
    ["inputs.x.standardize=true", "inputs.x has no means"],
    ["inputs.x.shape=null", "inputs.x needs a `shape`"],
    ["data.format=libsvm", "inputs.x needs a `firstIndex`"],
    ["inputs.y={type: class}", "inputs.y needs the number of `classes`"],
    ["inputs.x={type: text}", "inputs.x has no vocabulary"],
  ])("with %s need the data", async ([set, message]) => {
    await expect(imported(lineOf(2), { weights }, set)).rejects.toThrow(
      `no such file. Without the training data, ${message}`,
    );
  });
});

describe("refusals", () => {
  const withWeight = (weight: Tensors[string]): Buffer => safetensors({ ...LINE, "out.weight": weight });
  const edited = (bytes: Buffer, at: number, hex: string): Buffer => {
    const copy = Buffer.from(bytes);
    copy.write(hex, at, "hex");
    return copy;
  };
  const record = paddleRecord([1, 2]);
  const zip = Buffer.from("PK\x03\x04\0\0\x08\x08\0\0archive/data.pkl", "latin1");

  test.for<[string, string, Uint8Array | string, RegExp]>([
    ["torch.save", "weights", zip, /weights: .*pickles.*safetensors\.torch\.save_file/],
    ["an old torch.save", "weights", Buffer.from("80028a0a6cfc9c46f9206aa85019", "hex"), /pickles.*save_file/],
    ["a Git LFS pointer", "weights", "version https://git-lfs.github.com/spec/v1\n", /git lfs pull/],
    ["an empty file", "weights", "", /weights: .*cut short/],
    ["a huge header", "weights", edited(safetensors(LINE), 0, "ffffff7f"), /claims a header of 2147483647 bytes/],
    ["cut safetensors", "weights", safetensors(LINE).subarray(0, -1), /weights: .*out\.bias: .*cut short/],
    ["a transpose", "weights", withWeight(floats([2, 1], 1, 2)), /weights: out\.weight: .*\[2, 1\], its transpose/],
    ["quantized weights", "weights", withWeight(["I8", [1, 2], Int8Array.of(1, 2)]), /out\.weight: .*found I8/],
    ["an F16 infinity", "weights", withWeight(["F16", [1, 2], Uint16Array.of(0, 0x7c00)]), /out\.weight: .*not finite/],
    ["an F64 past F32", "weights", withWeight(["F64", [1, 2], Float64Array.of(0, 1e39)]), /out\.weight: .*not finite/],
    ["a cut array", "weights/out.bias.npy", NPY.subarray(0, -1), /out\.bias\.npy: is cut short, with 39 of 40 bytes/],
    ["two arrays in a file", "weights/out.bias.npy", Buffer.concat([NPY, NPY]), /out\.bias\.npy: 168 bytes follow/],
    ["a huge .npy header", "weights/w.npy", edited(NPY, 6, "0200ffffff7f"), /w\.npy: the \.npy header is damaged/],
    ["objects", "weights/w.npy", readFileSync(fixture("data/written/arrays/objects.npy")), /found Python objects/],
    ["a cut record", "weights/_out.w0", record.subarray(0, -1), /_out\.w0: is cut short, with 7 of 8 bytes/],
    ["an empty record", "weights/_out.w0", "", /_out\.w0: is cut short, with 0 of the 16 bytes of its header/],
    ["a huge count", "weights/_out.w0", edited(record, 8, "ffffffffffff"), /_out\.w0: is cut short/],
    ["a damaged record", "weights/_out.w0", edited(record, 4, "05"), /_out\.w0: expected the header of a Paddle/],
    ["MKL-DNN's layout", "weights/_out.w0", edited(record, 0, "01"), /_out\.w0: expected the format 0, found 1/],
    ["another size", "weights/_out.w0", paddleRecord([1]), /out\.weight \(as _out\.w0\): expected 2 values.*found 1/],
    ["a cut archive", "weights", ARCHIVE.subarray(0, 540), /weights: .*cut short, at or after ___fc_layer_0__\.w0/],
    ["a cut gzip", "weights", gzipSync(ARCHIVE).subarray(0, 200), /weights: the archive is damaged or cut short/],
    ["a damaged archive", "weights", edited(ARCHIVE, 1030, "00"), /weights: the archive is damaged/],
    ["a damaged configuration", "weights", edited(ARCHIVE, 1537, "7f"), /w0\.protobuf: is not the configuration/],
    ["gzipped safetensors", "weights", gzipSync(safetensors(LINE)), /weights: .*archive/],
    ["all of Paddle's passes", "weights/pass-00009/done", "", /did you mean .*pass-00009\?/],
  ])("%s", async ([, name, content, message]) => {
    const folder = scratchFolder({ "job.json": lineOf(2), [name]: content });
    const importing = importIn(folder, join(folder, "weights"));
    await expect(importing).rejects.toThrow(UsageError);
    await expect(importing).rejects.toThrow(message);
    expect(readdirSync(folder).sort()).toEqual(["job.json", "weights"]);
  });

  test("an .npz archive", async () => {
    await expect(openWeights(fixture("data/written/arrays/archive.npz"))).rejects.toThrow("unzip it");
  });

  test("an archive's member past the limit, before it is read", async () => {
    const header = Buffer.from(ARCHIVE.subarray(0, 512));
    header.write("70000000000", 124);
    header.fill(" ", 148, 156);
    header.write(
      `${header
        .reduce((sum, byte) => sum + byte, 0)
        .toString(8)
        .padStart(6, "0")}\0`,
      148,
    );
    await expect(openWeights(join(scratchFolder({ header }), "header"))).rejects.toThrow("may hold 2147483648 bytes");
  });

  test("any damage gives values or an error for the user", async () => {
    const file = join(scratchFolder(), "weights");
    const damage = [
      fc.constantFrom(ARCHIVE, gzipSync(ARCHIVE), NPY, record, safetensors(LINE)),
      fc.nat(),
      fc.nat(255),
      fc.boolean(),
    ] as const;
    const property = fc.asyncProperty(...damage, async (bytes, place, value, isCut) => {
      const at = place % bytes.length;
      writeFileSync(file, Buffer.from(bytes).fill(value, at, at + 1));
      if (isCut) truncateSync(file, at);
      await contentsOf(file).catch((error) =>
        expect(error).toMatchObject({ name: "UsageError", message: expect.stringContaining(file) }),
      );
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });
});
