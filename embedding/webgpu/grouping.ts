// Groups a batch's equal keys on the GPU, so that their gradients can be added in a fixed order with no work on the host.

import { HASH_WGSL, type ShaderDevice, Variable } from "../../compute/index.js";
import type { KeyBatch } from "../backend.js";
import { cellsFor } from "../keys.js";
import { claiming, reads, Shaders, writes } from "./shader.js";

/**
 * For the last copy i of a key, order[starts[i]] up to order[ends[i]] are the places of all its copies, ascending.
 * For any other i, that range is empty. `order` has twice the room of the others.
 */
export type KeyGroups = Readonly<Record<"order" | "starts" | "ends", Variable>>;

/** A copy's cell, its number among the copies in order of arrival, and the last of them. */
const COPY = "struct Copy { cell: u32, arrival: u32, last: u32 }";

export class Grouper {
  readonly #shaders: Shaders;
  readonly #cellCount: number;
  /** As in the index, and then each cell's count, and the length of `order` so far. */
  readonly #cells: Variable;
  readonly #copies: Variable;
  readonly #unordered: Variable;

  /** With `bySlot`, the batch's slots stand for its keys, and only the last copy of each keeps its own. */
  constructor(
    private readonly device: ShaderDevice,
    private readonly batch: KeyBatch,
    private readonly groups: KeyGroups,
    private readonly bySlot: boolean,
  ) {
    this.#shaders = new Shaders(device);
    this.#cellCount = cellsFor(batch.room);
    this.#cells = new Variable([2 * this.#cellCount + 1], "u32");
    this.#copies = new Variable([batch.room, 3], "u32");
    this.#unordered = new Variable([batch.room], "u32");
  }

  async run(): Promise<void> {
    const { batch, groups, bySlot } = this;
    const shaders = this.#shaders;
    const counts = this.#cellCount;
    const length = 2 * this.#cellCount;
    const cells = writes(this.#cells, "atomic<u32>");
    const copies = writes(this.#copies, "Copy");
    const [starts, ends, order] = [groups.starts, groups.ends, groups.order].map((part) => writes(part, "u32"));
    const unordered = writes(this.#unordered, "u32");
    await this.device.allocate([this.#cells, this.#copies, this.#unordered]);

    await shaders.run(batch, "claim", () => ({
      bindings: { keys: bySlot ? reads(batch.slots, "u32") : reads(batch.keys, "vec2u"), cells, copies },
      functions: HASH_WGSL + COPY,
      main: `${claiming(this.#cellCount)}
        copies[i] = Copy(cell, atomicAdd(&cells[${counts}u + cell], 1u), 0u);`,
    }));
    // Most keys occur once. Each of those has a place of its own in the second half of `order`.
    await shaders.run(batch, "allot", () => ({
      bindings: { cells, copies, starts, ends, order },
      functions: COPY,
      coversRoom: true,
      main: `var start = 0u;
        var count = 0u;
        if (i < header.count) {
          copies[i].last = atomicLoad(&cells[copies[i].cell]) - 1u;
          if (copies[i].last == i) { count = atomicExchange(&cells[${counts}u + copies[i].cell], 0u); }
        }
        if (count == 1u) { start = ${batch.room}u + i; order[start] = i; }
        if (count > 1u) { start = atomicAdd(&cells[${length}u], count); }
        starts[i] = start;
        ends[i] = start + count;`,
    }));
    await shaders.run(batch, "scatter", () => ({
      bindings: { cells, copies, starts, unordered, slots: bySlot && writes(batch.slots, "u32") },
      functions: COPY,
      main: `let copy = copies[i];
        if (i == 0u) { atomicStore(&cells[${length}u], 0u); }
        if (copy.last == i) { atomicStore(&cells[copy.cell], 0u); } ${bySlot ? "else { slots[i] = NONE; }" : ""}
        if (starts[copy.last] < ${batch.room}u) { unordered[starts[copy.last] + copy.arrival] = i; }`,
    }));
    await shaders.run(batch, "sort", () => ({
      bindings: { copies, starts, ends, unordered, order },
      functions: COPY,
      main: `let start = starts[copies[i].last];
        let end = ends[copies[i].last];
        if (start >= ${batch.room}u) { return; }
        var place = start;
        for (var at = start; at < end; at++) { place += u32(unordered[at] < i); }
        order[place] = i;`,
    }));
  }
}
