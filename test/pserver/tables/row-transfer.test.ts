// Rows between the wire and a device.
import { setImmediate } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { openDevice, range, Variable } from "../../../dist/compute/index.js";
import { RemoteTables } from "../../../dist/pserver/client/remote-tables.js";
import { createRowTransfer } from "../../../dist/pserver/client/row-transfer.js";
import { encodeRows } from "../../../dist/pserver/wire.js";
import { Deferred } from "../../../dist/util/async.js";
import { bf16ToNumber, numberToBf16 } from "../../../dist/util/bfloat16.js";
import { describeWithWebGpu } from "../../support/programs.js";

// With an odd size, a row of bf16 may begin within a word.
const [ROWS, SIZE] = [9, 3];
const VALUES = Float32Array.from(
  range(ROWS * SIZE),
  (i) => [1.00390625, 1.01171875, -3.4e38, Infinity][i] ?? Math.tan(i),
);
const rowsOf = (first: number, count: number) => VALUES.subarray(first * SIZE, (first + count) * SIZE);

for (const [kind, group] of [
  ["cpu", describe],
  ["webgpu", describeWithWebGpu],
] as const)
  group(`on ${kind}`, () => {
    test.for(["f32", "bf16"] as const)("%s rows that are being pulled are safe from the next slice's", async (wire) => {
      const device = await openDevice(kind, { threads: 1 });
      onTestFinished(() => device.close());
      const rows = new Variable([2, 2]);
      await device.allocate([rows]);
      const lookup: any = { table: "t", rows, keys: Uint32Array.of(0, 0, 1, 0) };
      const clock = { step: 0, pass: 0 };
      const unused = new Deferred<void>();
      let prefetched;
      async function stream(_name: string, [{ isEarly }]: any, receiver: any) {
        const receive = await receiver;
        for (const first of [0, 1]) {
          receive({ first, indices: [], values: encodeRows(wire, new Float32Array(2).fill(isEarly ? 2 : 1)) });
          prefetched ??= tables.prefetch(lookup, clock, unused.promise);
          await setImmediate();
        }
      }
      const store = { name: "t", rows: 2, vectors: new Map([["weight", 2]]) };
      const tables = new RemoteTables([{ lanes: 1, stream } as any], [store], device, wire);

      await tables.pull(lookup, clock, true);
      expect([...(await device.read(rows))]).toEqual([1, 1, 1, 1]);
      unused.resolve();
      await prefetched;
      expect([...(await device.read(rows))]).toEqual([2, 2, 2, 2]);
    });

    test.for(["f32", "bf16"] as const)(
      "%s rows arrive in any order and with corrections, and leave in any pieces",
      async (wire) => {
        const device = await openDevice(kind, { threads: 1 });
        onTestFinished(() => device.close());
        const [rows, gradient] = [0, 1].map(() => new Variable([ROWS, SIZE]));
        await device.allocate([rows, gradient]);
        const transfer = createRowTransfer(device, { rows, gradient } as never, wire);

        const upload = await transfer.upload(ROWS, true);
        upload.put(3, encodeRows(wire, new Float32Array(6 * SIZE)));
        upload.correct(3, Uint32Array.of(1, 2, 3, 4, 5), encodeRows(wire, rowsOf(4, 5)));
        upload.put(0, encodeRows(wire, rowsOf(0, 3)));
        upload.correct(3, Uint32Array.of(0), encodeRows(wire, rowsOf(3, 1)));
        await upload.finish();
        expect(await device.read(rows)).toEqual(
          wire === "f32" ? VALUES : VALUES.map((value) => bf16ToNumber(numberToBf16(value))),
        );

        device.write(gradient, VALUES);
        const download = await transfer.download(ROWS);
        const pieces = await Promise.all(
          [
            [0, 1],
            [1, 5],
            [6, 3],
          ].map(([offset, size]) => download({ offset, size })),
        );
        expect(Buffer.concat(pieces)).toEqual(encodeRows(wire, VALUES));
      },
    );
  });
