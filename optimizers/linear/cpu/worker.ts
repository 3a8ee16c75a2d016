// A thread of a WorkerPool. A partition's methods finish their work before they return, so calls take effect in order.

import { serveCalls } from "../../../util/index.js";
import { CpuPartition } from "./partition.js";
import type { PartitionCall } from "./worker-pool.js";

const partitions: CpuPartition[] = [];

async function handle([id, method, ...args]: PartitionCall): Promise<Float64Array | undefined> {
  if (method === "open")
    return void (partitions[id] = new CpuPartition(...(args as ConstructorParameters<typeof CpuPartition>)));
  return Reflect.apply(Reflect.get(partitions[id], method), partitions[id], args);
}

serveCalls(
  (calls: PartitionCall[]) => Promise.all(calls.map(handle)),
  (results) => results.flatMap((sums) => (sums ? [sums.buffer as ArrayBuffer] : [])),
);
