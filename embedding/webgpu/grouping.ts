// Groups a batch's equal keys on the GPU, so that their gradients can be added in a fixed order with no work on the host.

import { type Grouping, RUN_LENGTH, runsIn, type ShaderDevice, Variable } from "../../compute/index.js";
import type { KeyBatch } from "../backend.js";
import { cellsFor } from "../keys.js";
import { claimCell, Shaders } from "./shader.js";

/**
 * For the last copy i of a key, order[starts[i]] up to order[ends[i]] are the places of all its copies, ascending.
 * For any other i, that range is empty. `order` has twice the capacity of the others.
 */
export type KeyGroups = Readonly<Record<keyof Grouping, Variable>>;

export function createKeyGroups(capacity: number): KeyGroups {
  const sizes = [2 * capacity, capacity, capacity, runsIn(capacity)];
  const [order, starts, ends, runEnds] = sizes.map((size) => new Variable([size], "u32"));
  return { order, starts, ends, runEnds };
}

/** A copy's cell, its number among the copies in order of arrival, and the last of them. */
const COPY = "struct Copy { cell: u32, arrival: u32, last: u32 }";

export class Grouper {
  readonly #shaders: Shaders;
  readonly #cellCount: number;
  /** `cells` is as in the index, followed by each cell's count and then by the length of `order` so far. */
  readonly #scratch: Record<"cells" | "copies" | "unordered", Variable>;

  /** With `bySlot`, the batch's slots stand for its keys, and only the last copy of each keeps its own. */
  constructor(
    private readonly device: ShaderDevice,
    private readonly batch: KeyBatch,
    private readonly groups: KeyGroups,
    private readonly bySlot: boolean,
  ) {
    this.#shaders = new Shaders(device);
    this.#cellCount = cellsFor(batch.capacity);
    const sizes = [2 * this.#cellCount + 1, 3 * batch.capacity, batch.capacity];
    const [cells, copies, unordered] = sizes.map((size) => new Variable([size], "u32"));
    this.#scratch = { cells, copies, unordered };
  }

  async run(): Promise<void> {
    const { batch, groups, bySlot } = this;
    const shaders = this.#shaders;
    const counts = this.#cellCount;
    const length = 2 * this.#cellCount;
    const shared = {
      functions: COPY,
      variables: { ...this.#scratch, ...groups, keys: bySlot ? batch.slots : batch.keys },
    };
    await this.device.allocate([...Object.values(this.#scratch), groups.runEnds]);

    await shaders.run(batch, "claim", () => ({
      ...shared,
      reads: { keys: bySlot ? "u32" : "vec2u" },
      writes: { cells: "atomic<u32>", copies: "Copy" },
      main: `${claimCell(this.#cellCount)}
        copies[i] = Copy(cell, atomicAdd(&cells[${counts}u + cell], 1u), 0u);`,
    }));
    // Most keys occur once, and get a fixed place in the second half of `order`.
    await shaders.run(batch, "reserve", () => ({
      ...shared,
      writes: { cells: "atomic<u32>", copies: "Copy", starts: "u32", ends: "u32", order: "u32", runEnds: "u32" },
      coversCapacity: true,
      main: `var start = 0u;
        var count = 0u;
        if (i < header.count) {
          copies[i].last = atomicLoad(&cells[copies[i].cell]) - 1u;
          if (copies[i].last == i) { count = atomicExchange(&cells[${counts}u + copies[i].cell], 0u); }
        }
        if (count == 1u) { start = ${batch.capacity}u + i; order[start] = i; }
        if (count > 1u) { start = atomicAdd(&cells[${length}u], count); }
        if (i < ${groups.runEnds.size}u) { runEnds[i] = 0u; }
        starts[i] = start;
        ends[i] = start + count;`,
    }));
    await shaders.run(batch, "scatter", () => ({
      ...shared,
      writes: { cells: "atomic<u32>", copies: "Copy", starts: "u32", unordered: "u32", slots: bySlot && "u32" },
      main: `let copy = copies[i];
        if (i == 0u) { atomicStore(&cells[${length}u], 0u); }
        if (copy.last == i) { atomicStore(&cells[copy.cell], 0u); } ${bySlot ? "else { slots[i] = NONE; }" : ""}
        if (starts[copy.last] < ${batch.capacity}u) { unordered[starts[copy.last] + copy.arrival] = i; }`,
    }));
    await shaders.run(batch, "sort", () => ({
      ...shared,
      writes: { copies: "Copy", starts: "u32", ends: "u32", unordered: "u32", order: "u32", runEnds: "u32" },
      main: `let start = starts[copies[i].last];
        let end = ends[copies[i].last];
        if (start >= ${batch.capacity}u) { return; }
        var place = start;
        for (var at = start; at < end; at++) { place += u32(unordered[at] < i); }
        order[place] = i;
        if ((place + 1u - start) % ${RUN_LENGTH}u == 0u) { runEnds[(place + 1u) / ${RUN_LENGTH}u - 1u] = place + 1u; }`,
    }));
  }
}
