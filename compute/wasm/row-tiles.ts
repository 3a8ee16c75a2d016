// One thread's side of a program of `PagedRows`: it collects a task's items into tiles, and runs each.

import { copyInto } from "../../util/index.js";
import type { Spans } from "./elementwise.js";

/** The arguments of a run. Item i has the row in `slots[i]`, and is skipped if there is no such slot. */
export interface RowArrays {
  readonly slots: Uint32Array;
  /** These two have a row for each item. Numbers of any type are given as their words. */
  readonly inputs?: readonly Uint32Array[];
  readonly outputs?: readonly Uint32Array[];
  readonly uniforms?: readonly Uint32Array[];
}

/** A variable: its byte offset in a scratch area, and the words in each of its rows. */
export interface Place {
  readonly offset: number;
  readonly size: number;
}

/** A memory with `rows` slots from number `first` on, and from address `scratch` on an area for each thread. */
interface Page {
  readonly memory: WebAssembly.Memory;
  readonly first: number;
  readonly rows: number;
  readonly scratch: number;
}

interface TileProgram extends Record<"inputs" | "outputs" | "uniforms", readonly Place[]> {
  readonly module: WebAssembly.Module;
  readonly kernelSizes: readonly number[];
  readonly pages: readonly Page[];
  readonly scratchBytes: number;
  readonly rowBytes: number;
  readonly tileRows: number;
  readonly taskRows: number;
}

/** Scratch areas, and the variables in them, start at multiples of this. */
export const SCRATCH_UNIT = 64;

/** A shorter run of words is copied faster by a loop than by a call. */
const MIN_CALL_WORDS = 128;

export function runTiles(program: TileProgram, thread: number): (arrays: RowArrays, task: number) => void {
  const tiles = program.pages.map((page) => new Tile(program, page, thread));
  return (arrays, task) => {
    const start = task * program.taskRows;
    const end = Math.min(start + program.taskRows, arrays.slots.length);
    for (const tile of tiles) tile.runItems(arrays, start, end);
  };
}

type Copy = (scratch: number, count: number) => number;

class Tile {
  readonly #code: Record<"touch" | "load" | "store", Copy>;
  readonly #kernels: Spans[];
  readonly #address: number;
  /** The scratch area, which begins with the address of each item's row. */
  readonly #words: Uint32Array;
  readonly #bytes: Uint8Array;
  readonly #items: Uint32Array;

  constructor(
    private readonly program: TileProgram,
    private readonly page: Page,
    thread: number,
  ) {
    const { memory, scratch } = page;
    const { exports } = new WebAssembly.Instance(program.module, { device: { memory } });
    this.#code = exports as Record<string, Copy>;
    this.#kernels = program.kernelSizes.map((_, i) => exports[i] as Spans);
    this.#address = scratch + thread * program.scratchBytes;
    this.#words = new Uint32Array(memory.buffer, this.#address, program.scratchBytes / 4);
    this.#bytes = new Uint8Array(memory.buffer, this.#address, program.scratchBytes);
    this.#items = new Uint32Array(program.tileRows);
  }

  /** Runs those of the items from `start` to `end` whose rows are in this page. */
  runItems(arrays: RowArrays, start: number, end: number): void {
    const { slots } = arrays;
    const { first, rows } = this.page;
    const { rowBytes, tileRows } = this.program;
    let count = 0;
    for (let item = start; item < end; item++) {
      const row = slots[item] - first;
      if (row < 0 || row >= rows) continue;
      this.#items[count] = item;
      this.#words[count++] = row * rowBytes;
      if (count < tileRows) continue;
      this.#run(arrays, count);
      count = 0;
    }
    if (count > 0) this.#run(arrays, count);
  }

  /** The kernels compute the whole tile. Past `count`, that is whatever was left there. */
  #run({ inputs = [], outputs = [], uniforms = [] }: RowArrays, count: number): void {
    const { program } = this;
    const address = this.#address;
    // Reading a word of each cache line first lets the misses overlap.
    this.#code.touch(address, count);
    this.#code.load(address, count);
    for (let i = 0; i < inputs.length; i++) this.#copyItems(inputs[i], program.inputs[i], count, true);
    for (let i = 0; i < uniforms.length; i++)
      this.#copy(uniforms[i], 0, program.uniforms[i].offset / 4, uniforms[i].length, true);
    for (let i = 0; i < this.#kernels.length; i++)
      this.#kernels[i](address / SCRATCH_UNIT, 0, program.kernelSizes[i], 1, 0, 0, 0);
    this.#code.store(address, count);
    for (let i = 0; i < outputs.length; i++) this.#copyItems(outputs[i], program.outputs[i], count, false);
  }

  #copyItems(array: Uint32Array, { offset, size }: Place, count: number, isInput: boolean): void {
    const items = this.#items;
    for (let start = 0, end = 1; start < count; start = end++) {
      while (end < count && items[end] === items[end - 1] + 1) end++;
      this.#copy(array, items[start] * size, offset / 4 + start * size, (end - start) * size, isInput);
    }
  }

  #copy(array: Uint32Array, inArray: number, inTile: number, length: number, isInput: boolean): void {
    if (length >= MIN_CALL_WORDS) {
      const bytes = new Uint8Array(array.buffer, array.byteOffset + 4 * inArray, 4 * length);
      if (isInput) copyInto(this.#bytes, bytes, 4 * inTile);
      else copyInto(bytes, this.#bytes.subarray(4 * inTile, 4 * (inTile + length)));
      return;
    }
    const words = this.#words;
    if (isInput) for (let i = 0; i < length; i++) words[inTile + i] = array[inArray + i];
    else for (let i = 0; i < length; i++) array[inArray + i] = words[inTile + i];
  }
}
