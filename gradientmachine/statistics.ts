// Recomputes running statistics for weights that training never ran, such as averaged ones.

import * as t from "../compute/index.js";
import { type Batch, longestIn } from "./batch.js";
import type { GradientMachine } from "./machine.js";

export type StatisticsFitter = (batches: AsyncIterable<Batch>) => Promise<void>;

/**
 * Returns a function that runs some batches of at most `rows` forward as training does, and makes each running statistic
 * the plain mean of theirs. It changes nothing else.
 */
export function statisticsFitter(machine: GradientMachine, rows: number, seed: number): StatisticsFitter {
  const { network, device, buffers } = machine;
  const share = new t.Variable([1]);
  const getProgram = machine.cacheBySize(rows, Infinity, [], async (feed) => {
    const updates: t.Assignment[] = [];
    network.graph(feed, {
      training: true,
      seed,
      find: (name) => machine.tensor(name),
      update(name, next) {
        const old = buffers.get(name)!;
        const value = next(old, share);
        updates.push(t.assign(old, t.where(t.isFinite(value), value, old)));
      },
    });
    await device.allocate([share]);
    return device.compile(updates);
  });
  return async (batches) => {
    let step = 0;
    for await (const batch of batches) {
      const [feed, program] = await getProgram(longestIn(batch), batch);
      feed.write(device, batch, { step, firstRow: 0, batchRows: batch.rows }, machine.shards);
      device.write(share, Float32Array.of(1 / ++step));
      for (const lookup of feed.tables.lookups) await machine.pull(lookup, false);
      await program.run();
    }
  };
}
