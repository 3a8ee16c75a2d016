// Safetensors files: the bytes written, other programs' files, damage, and writers that fail or die.
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { TensorFile, type TensorSource, UsageError, writeTensors } from "../../dist/files/index.js";
import { scratchFolder } from "../support/scratch.js";
import { importing, startChild } from "../support/child.js";

const PYTORCH_FILE = join(import.meta.dirname, "../fixtures/safetensors/multi_layer.safetensors");

const newFile = (): string => join(scratchFolder(), "model.safetensors");

function source(name: string, shape: number[], ...chunks: number[][]): TensorSource {
  return { name, shape, chunks: () => chunks.map((chunk) => Float32Array.from(chunk)) };
}

async function open(file: string): Promise<TensorFile> {
  const tensors = await TensorFile.open(file);
  onTestFinished(() => tensors.close());
  return tensors;
}

async function chunksOf(tensors: TensorFile, name: string): Promise<Float32Array[]> {
  const chunks = [];
  for await (const chunk of tensors.chunks(name)) chunks.push(chunk);
  return chunks;
}

const valuesOf = async (tensors: TensorFile, name: string): Promise<number[]> =>
  (await chunksOf(tensors, name)).flatMap((chunk) => [...chunk]);

function rawFile(header: object | string, data: Uint8Array): Buffer {
  const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, data]);
}

test("a file has the standard layout", async () => {
  const file = newFile();
  await writeTensors(file, [source("w", [2, 2], [1, 2, 3], [4]), source("b", [], [-0.5])], { step: "7" });
  const bytes = readFileSync(file);
  const dataStart = 8 + Number(bytes.readBigUInt64LE());
  expect(dataStart % 8).toBe(0);
  expect(JSON.parse(bytes.toString("utf8", 8, dataStart))).toEqual({
    __metadata__: { step: "7", "scull.crc32": expect.stringMatching(/^[0-9a-f]{8}$/) },
    w: { dtype: "F32", shape: [2, 2], data_offsets: [0, 16] },
    b: { dtype: "F32", shape: [], data_offsets: [16, 20] },
  });
  expect(bytes.toString("hex", dataStart)).toBe("0000803f000000400000404000008040000000bf");
});

test("awkward names, shapes, values and chunks come back", async () => {
  const file = newFile();
  const shared = new Float32Array(new SharedArrayBuffer(16));
  shared.set([1, 2, 3, 4]);
  const metadata = { 0: "zero", note: '"scull.crc32":"é\n' };
  const odd = [NaN, -0, Infinity];
  const view = { name: "1", shape: [2], chunks: () => [shared.subarray(1, 3)] };
  await writeTensors(file, [source('层"', [3], [], odd, []), source("__proto__", [0, 5]), view], metadata);

  const tensors = await open(file);
  await tensors.verify();
  expect(tensors.metadata).toEqual(metadata);
  expect([...tensors.tensors.keys()]).toEqual(['层"', "__proto__", "1"]);
  expect(await valuesOf(tensors, '层"')).toEqual(odd);
  expect(await valuesOf(tensors, "__proto__")).toEqual([]);
  expect(await valuesOf(tensors, "1")).toEqual([2, 3]);
});

test("a large tensor streams from one reused buffer, and comes back in chunks of 1 MiB", async () => {
  const file = newFile();
  const buffer = new Float32Array(100_003);
  async function* chunks(): AsyncIterable<Float32Array> {
    for (let row = 0; row < 7; row++) {
      for (let i = 0; i < buffer.length; i++) buffer[i] = row * buffer.length + i;
      yield buffer;
    }
  }
  await writeTensors(file, [{ name: "w", shape: [7, buffer.length], chunks }], {});
  const tensors = await open(file);
  await tensors.verify();
  expect((await chunksOf(tensors, "w")).map((chunk) => chunk.length)).toEqual([262_144, 262_144, 175_733]);
  expect((await valuesOf(tensors, "w")).findIndex((value, i) => value !== i)).toBe(-1);
});

test("PyTorch's file opens, but has no checksum", async () => {
  const tensors = await open(PYTORCH_FILE);
  expect(tensors.tensors.get("conv1.weight")).toEqual({ dtype: "F32", shape: [4, 3, 3, 3] });
  expect((await valuesOf(tensors, "conv1.bias"))[0]).toBe(0.13191646337509155);
  await expect(valuesOf(tensors, "norm1.num_batches_tracked")).rejects.toThrow("expected F32, found I64");
  await expect(valuesOf(tensors, "conv2.weight")).rejects.toThrow('has no tensor "conv2.weight"');
  expect(tensors.hasChecksum).toBe(false);
  await expect(tensors.verify()).rejects.toThrow(`${PYTORCH_FILE}: has no checksum`);
});

test("data that is not aligned is read", async () => {
  const file = newFile();
  const header = '{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}} ';
  writeFileSync(file, rawFile(header, Buffer.from("0000803f", "hex")));
  expect(await valuesOf(await open(file), "w")).toEqual([1]);
});

test("a change to any byte, or a cut at any byte, is noticed and names the file", async () => {
  const file = newFile();
  await writeTensors(file, [source("w", [3], [1, 2, 3])], { step: "7" });
  const whole = readFileSync(file);
  const dataStart = whole.length - 12;
  for (let at = 0; at < whole.length; at++) {
    writeFileSync(file, whole.with(at, whole[at] ^ 1));
    const verified = TensorFile.open(file).then((tensors) => tensors.verify().finally(() => tensors.close()));
    await expect(verified).rejects.toThrow(file);
    writeFileSync(file, whole.subarray(0, at));
    const cause = at < dataStart ? "it is cut short" : "w: it is cut short";
    await expect(TensorFile.open(file)).rejects.toThrow(`${file}: not a valid safetensors file: ${cause}`);
  }
});

const entry = (shape: number[], start: number, end: number, dtype = "F32"): object => ({
  dtype,
  shape,
  data_offsets: [start, end],
});

test.each([
  ["text", Buffer.from("version 1 of a pointer file"), "it does not start with the length of a header"],
  ["a list", rawFile([], Buffer.alloc(0)), "not a JSON object"],
  ["a wrong size", rawFile({ w: entry([3], 0, 8) }, Buffer.alloc(8)), "w: F32 [3] takes 12 bytes, but it has 8"],
  ["a negative shape", rawFile({ w: entry([-1, -1], 0, 4) }, Buffer.alloc(4)), "w: shape: 0"],
  ["an unknown type", rawFile({ w: entry([1], 0, 4, "Q4") }, Buffer.alloc(4)), "w: dtype"],
  ["an overlap", rawFile({ a: entry([2], 0, 8), b: entry([1], 4, 8) }, Buffer.alloc(8)), "b: expected its data at"],
  ["a gap", rawFile({ w: entry([1], 4, 8) }, Buffer.alloc(8)), "w: expected its data at byte 0, found it at 4"],
  ["a tail", rawFile({ w: entry([1], 0, 4) }, Buffer.alloc(7)), "3 bytes follow the last tensor"],
  ["a number in its metadata", rawFile({ __metadata__: { step: 7 } }, Buffer.alloc(0)), "__metadata__: step"],
])("a file with %s is refused", async (_, bytes, message) => {
  const file = newFile();
  writeFileSync(file, bytes);
  const opening = TensorFile.open(file);
  await expect(opening).rejects.toThrow(UsageError);
  await expect(opening).rejects.toThrow(message);
});

test("a missing file or a folder is refused", async () => {
  await expect(TensorFile.open(newFile())).rejects.toThrow("model.safetensors: no such file or directory");
  await expect(TensorFile.open(scratchFolder())).rejects.toThrow("expected a safetensors file, found a folder");
});

describe("the old file stays", () => {
  function oldFile(): string {
    return join(scratchFolder({ "model.safetensors": "old" }), "model.safetensors");
  }

  function expectOnlyOld(file: string): void {
    expect(readFileSync(file, "utf8")).toBe("old");
    expect(readdirSync(dirname(file))).toEqual(["model.safetensors"]);
  }

  /** A program that writes 4 MiB of a tensor, then runs `midway`, then writes the rest. */
  const writer = (file: string, midway: string): string => `
    const { writeTensors } = ${importing("files/index")};
    async function* chunks() { yield new Float32Array(1 << 20); ${midway}; yield new Float32Array(1 << 20); }
    await writeTensors(${JSON.stringify(file)}, [{ name: "w", shape: [2 << 20], chunks }], {})
      .catch((error) => console.log(error.message));`;

  function* failing(): Iterable<Float32Array> {
    yield Float32Array.of(1);
    throw new Error("device lost");
  }

  test.each([
    ["throws", [{ name: "w", shape: [2], chunks: failing }], "device lost"],
    ["gives too few values", [source("w", [2], [1])], "w: expected 2 values, found 1"],
    ["gives too many values", [source("w", [2], [1, 2], [3])], "w: expected 2 values, found 3"],
    ["repeats a name", [source("w", [], [1]), source("w", [], [2])], '"w" is already taken'],
  ])("when a source %s", async (_, tensors, message) => {
    const file = oldFile();
    await expect(writeTensors(file, tensors, {})).rejects.toThrow(message);
    expectOnlyOld(file);
  });

  test.skipIf(process.platform === "win32")("when there is no room for the new one", async () => {
    const file = oldFile();
    const child = startChild(writer(file, ""), ["sh", "-c", 'ulimit -f 64 && exec "$@"', "sh"]);
    expect(await child.line()).toContain(`${file}: cannot be written: EFBIG`);
    expectOnlyOld(file);
  });

  test("when the writer is killed, and the next writer clears what it left", async () => {
    const file = oldFile();
    const child = startChild(writer(file, 'console.log("midway"); for await (const _ of process.stdin);'));
    await child.line();
    await child.kill();
    expect(readFileSync(file, "utf8")).toBe("old");
    expect(statSync(`${file}.partial`).size).toBeGreaterThan(4 << 20);

    await writeTensors(file, [source("w", [1], [5])], {});
    expect(readdirSync(dirname(file))).toEqual(["model.safetensors"]);
    expect(await valuesOf(await open(file), "w")).toEqual([5]);
  });
});
