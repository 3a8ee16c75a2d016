// A saved model's sparse tables, which are only read, but for the deltas that change them between batches.

import type { GradientMachine } from "../gradientmachine/index.js";
import type { FoundRows } from "../optimizers/index.js";
import type { LocalTables } from "../pserver/index.js";

export interface ServedTables {
  /** Sets the weights of `keys`, of two words each. An array's keys are its rows' numbers. */
  write(table: string, keys: Uint32Array, rows: Float32Array): Promise<void>;
  /** Removes those of `keys` that a hash table has. */
  erase(table: string, keys: Uint32Array): Promise<void>;
}

/** Has the machine get its tables' rows from the host. */
export function pullWith(
  machine: GradientMachine,
  read: (table: string, keys: Uint32Array) => FoundRows | Promise<FoundRows>,
): void {
  machine.pull = async ({ table, keys, rows }) => {
    const { values, found } = await read(table, keys);
    machine.device.write(rows, values);
    return found;
  };
}

export const servedLocally = (tables: LocalTables): ServedTables => ({
  write: (table, keys, rows) => tables.write(table, { keys, scores: new Uint32Array(keys.length) }, rows),
  erase: (table, keys) => tables.runExclusive(() => tables.storeOf(table)!.erase(keys)),
});
