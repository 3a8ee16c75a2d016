// Writes to a GPU are staged and batched with its other commands, and must still take effect in order.
import { queryObjects } from "node:v8";
import { expect, onTestFinished, test, vi } from "vitest";
import * as t from "../../dist/compute/index.js";
import { LARGEST_UPLOAD } from "../../dist/compute/webgpu/uploads.js";
import { describeOn } from "../support/devices.js";

describeOn("webgpu", "uploads", (device) => {
  async function allocated(size: number) {
    const variable = new t.Variable([size]);
    await device().allocate([variable]);
    onTestFinished(() => device().release([variable]));
    return variable;
  }

  test("bytes that are not whole words arrive, with zeros up to the next word", async () => {
    const [bytes, floats] = [new t.Variable([12], "u8"), new t.Variable([12])];
    const program = await device().compile([t.assign(floats, t.add(bytes, 0))]);
    const source = Uint8Array.from(t.range(13));
    for (const size of [1, 2, 3, 5, 7, 11]) {
      device().write(bytes, new Uint8Array(12).fill(255));
      device().write(bytes, source.subarray(1, 1 + size));
      await program.run();
      const expected = t.range(12).map((i) => (i < size ? i + 1 : i < t.roundUp(size, 4) ? 0 : 255));
      expect([...(await device().read(floats))]).toEqual(expected);
    }
  });

  test("a write larger than the largest upload arrives whole, at its offset, from shared memory", async () => {
    const values = new Float32Array(new SharedArrayBuffer(LARGEST_UPLOAD + 20));
    for (let i = 0; i < values.length; i++) values[i] = i + 1;
    const variable = await allocated(values.length + 4);
    device().write(variable, values, 3);
    const found = await device().read(variable);
    expect([...found.subarray(0, 3), found.at(-1)]).toEqual([0, 0, 0, 0]);
    expect(found.subarray(3, -1).findIndex((value, i) => value !== i + 1)).toBe(-1);
  });

  test.for([
    { size: 3, runs: 500 },
    { size: 300_000, runs: 100 },
  ])("each of $runs runs in a row sees its own write of $size values", async ({ size, runs }) => {
    const [x, log] = [new t.Variable([size]), new t.Variable([runs, 2])];
    const ends = t.concatenate([t.slice(x, 0, 0, 1), t.slice(x, 0, size - 1, 1)], 0);
    const shifted = t.concatenate([t.slice(log, 0, 1, runs - 1), t.reshape(ends, [1, 2])], 0);
    const program = await device().compile([t.assign(log, shifted)]);
    const values = new Float32Array(size);
    for (const run of t.range(runs)) {
      device().write(x, values.fill(run + 1));
      await program.run();
    }
    expect([...(await device().read(log))]).toEqual(t.range(runs).flatMap((run) => [run + 1, run + 1]));
  });

  test("small writes reuse their page, even after large ones have filled the store of pages", async () => {
    const [variable, large] = [new t.Variable([LARGEST_UPLOAD / 4]), new Float32Array(LARGEST_UPLOAD / 4)];
    const fresh = await t.openDevice("webgpu");
    onTestFinished(() => fresh.close());
    await fresh.allocate([variable]);
    for (let i = 0; i < 5; i++) fresh.write(variable, large);
    await fresh.finish();
    const created = vi.spyOn(GPUDevice.prototype, "createBuffer");
    onTestFinished(() => created.mockRestore());
    for (let i = 0; i < 10; i++) {
      fresh.write(variable, Float32Array.of(i));
      await fresh.finish();
    }
    expect(created).toHaveBeenCalledTimes(1);
  });

  test("writes and reads leave nothing behind, though no program runs between them", async () => {
    const variable = await allocated(1);
    const before = queryObjects(Promise);
    for (let i = 0; i < 500; i++) {
      device().write(variable, Float32Array.of(i));
      await device().read(variable);
    }
    expect(queryObjects(Promise) - before).toBeLessThan(100);
  });
});
