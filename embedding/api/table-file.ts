// A saved table: one safetensors file with each tier's keys, scores and values, written and read a page at a time.

import { z } from "zod";
import { TensorFile, type TensorSource, UsageError, writeTensors } from "../../files/index.js";
import { formatShape } from "../../util/index.js";
import type { GrowingTable } from "./growing-table.js";
import { check, epochSchema, savedOptionsSchema } from "./options.js";
import type { FullItems } from "./store.js";

const FORMAT_VERSION = 1;

/** The prefix of each tier's tensors. */
const PREFIXES = ["", "host."];

const stateSchema = savedOptionsSchema.extend({
  clock: z
    .string()
    .regex(/^\d{1,19}$/)
    .transform(BigInt),
  epoch: epochSchema.optional(),
});

type TableState = z.infer<typeof stateSchema>;

const typesOf = (count: number, dim: number) =>
  [
    { part: "keys", dtype: "U64", shape: [count] },
    { part: "scores", dtype: "U64", shape: [count] },
    { part: "values", dtype: "F32", shape: [count, dim] },
  ] as const;

export async function writeTable(file: string, state: TableState, tiers: readonly GrowingTable[]): Promise<void> {
  const tensors: TensorSource[] = [];
  for (const [i, tier] of tiers.entries()) {
    for (const { part, ...type } of typesOf(await tier.size(), state.dim)) {
      async function* chunks(): AsyncIterable<ArrayBufferView> {
        for await (const page of tier.scan())
          yield part === "values" ? (await tier.find(page.keys)).values : page[part];
      }
      tensors.push({ name: PREFIXES[i] + part, ...type, chunks });
    }
  }
  await writeTensors(file, tensors, {
    "scull.version": String(FORMAT_VERSION),
    "scull.table": JSON.stringify({ ...state, clock: String(state.clock) }),
  });
}

export class TableFile {
  readonly state: TableState;
  /** The number of entries in each tier. */
  readonly counts: readonly number[];

  /** Checks the whole file, and keeps it open while `use` runs. */
  static async read<T>(file: string, use: (saved: TableFile) => Promise<T>): Promise<T> {
    const tensors = await TensorFile.open(file);
    try {
      const { "scull.version": version, "scull.table": text } = tensors.metadata;
      if (Number(version) > FORMAT_VERSION)
        throw new UsageError(`${file}: has format version ${version}, and needs a newer scull`);
      if (version !== String(FORMAT_VERSION) || text === undefined)
        throw new UsageError(`${file}: is not a saved hash table`);
      await tensors.verify();
      return await use(new TableFile(file, tensors, text));
    } finally {
      await tensors.close();
    }
  }

  private constructor(
    file: string,
    private readonly tensors: TensorFile,
    text: string,
  ) {
    this.state = check(stateSchema, `${file}: scull.table`, JSON.parse(text));
    this.counts = PREFIXES.slice(0, this.state.hostCapacity > 0 ? 2 : 1).map((prefix) => {
      const count = tensors.tensors.get(`${prefix}keys`)?.shape[0] ?? 0;
      for (const { part, dtype, shape } of typesOf(count, this.state.dim)) {
        const found = tensors.tensors.get(prefix + part);
        if (found?.dtype !== dtype || found.shape.join() !== shape.join())
          throw new UsageError(`${file}: expected a tensor "${prefix + part}" of ${dtype} ${formatShape(shape)}`);
      }
      return count;
    });
  }

  async *pages(tier: number, pageKeys: number): AsyncIterable<FullItems> {
    const { tensors } = this;
    const { dim } = this.state;
    const prefix = PREFIXES[tier];
    for (let first = 0; first < this.counts[tier]; first += pageKeys) {
      yield {
        keys: new Uint32Array(await tensors.slice(`${prefix}keys`, "U64", first, pageKeys)),
        scores: new Uint32Array(await tensors.slice(`${prefix}scores`, "U64", first, pageKeys)),
        values: new Float32Array(await tensors.slice(`${prefix}values`, "F32", first * dim, pageKeys * dim)),
      };
    }
  }
}
