// A table's rows on the CPU, and the programs that read and update them in place.
//
// Nearly every row misses the caches, so a program takes a few rows at a time, as a tile, from loading to storing. Wasm
// code reaches only one memory of at most 4 GiB. So each page of rows is a memory of its own, and after its rows it has
// a scratch area for each thread, in which the tile's variables lie.

import { isShared } from "../../util/index.js";
import { ceilDiv, range, roundUp } from "../arithmetic.js";
import type { HostDevice } from "../device.js";
import { Index } from "../graph/indexing.js";
import type { Assignment, Variable } from "../graph/tensor.js";
import { type Target, TIME } from "../lowering/kernel.js";
import { lower } from "../lowering/lower.js";
import { MemoryPlan } from "../lowering/memory.js";
import { assemble, CACHE_LINE, MAX_PAGES, PAGE_BYTES } from "./assembler.js";
import { spansFunction } from "./elementwise.js";
import { type Place, type RowArrays, runTiles, SCRATCH_UNIT } from "./row-tiles.js";
import type { LoadedWork } from "./threads.js";
import { advance, declare, get, int, repeat, set } from "./wat.js";

/** What to do with a tile. But for the uniforms, each variable is [`tileRows`, size], with a row for each item. */
export interface RowMap {
  /** Variables that get part of each item's row first, and that are stored in it last, with where each part starts. */
  readonly loads?: ReadonlyMap<Variable, number>;
  readonly stores?: ReadonlyMap<Variable, number>;
  /** These stand for the arrays of a run, in order. */
  readonly inputs?: readonly Variable[];
  readonly outputs?: readonly Variable[];
  readonly uniforms?: readonly Variable[];
  /** No row may depend on another, and there may be no matmul or loop. */
  readonly assignments?: readonly Assignment[];
}

const MAX_PAGE_BYTES = 2 ** 31;
/** With its gradient, a tile of this many words stays in the first cache. */
const TILE_WORDS = 4096;
const MAX_TILE_ROWS = 128;
const TILES_IN_TASK = 8;
/** Past this, a copy is left to `memory.copy`, whose call costs as much as moving a few cache lines. */
const MAX_UNROLLED_BYTES = 512;

export class PagedRows {
  readonly tileRows: number;
  readonly bytes: number;
  readonly #pageRows: number;
  readonly #pages: { memory: WebAssembly.Memory; rows: number; usedBytes: number }[];
  readonly #programs: LoadedWork<RowArrays>[] = [];

  constructor(
    private readonly device: HostDevice,
    private readonly target: Target,
    readonly count: number,
    private readonly width: number,
    maxPageBytes = MAX_PAGE_BYTES,
  ) {
    this.tileRows = Math.min(MAX_TILE_ROWS, ceilDiv(TILE_WORDS, width));
    this.bytes = 4 * count * width;
    this.#pageRows = Math.max(1, Math.floor(maxPageBytes / 4 / width));
    this.#pages = range(ceilDiv(count, this.#pageRows)).map((page) => {
      const rows = Math.min(this.#pageRows, count - page * this.#pageRows);
      const usedBytes = roundUp(4 * rows * width, SCRATCH_UNIT);
      const memory = new WebAssembly.Memory({
        initial: ceilDiv(usedBytes, PAGE_BYTES),
        maximum: MAX_PAGES,
        shared: true,
      });
      return { memory, rows, usedBytes };
    });
  }

  /** Returns a command, which uses all threads if its arrays are shared. If it stores, no slot may come twice in a run. */
  async compile(map: RowMap): Promise<(arrays: RowArrays) => Promise<void>> {
    const { loads = new Map<Variable, number>(), stores = new Map<Variable, number>() } = map;
    const { inputs = [], outputs = [], uniforms = [], assignments = [] } = map;
    const { tileRows } = this;
    // A scratch area begins with the addresses of the tile's rows. Kernels read whole vectors past a variable's end.
    let scratchBytes = roundUp(4 * tileRows, SCRATCH_UNIT);
    const plan = new MemoryPlan((bytes) => {
      const address = scratchBytes;
      scratchBytes += roundUp(bytes + CACHE_LINE, SCRATCH_UNIT);
      return address;
    });
    await plan.reserve([...loads.keys(), ...stores.keys(), ...inputs, ...outputs, ...uniforms]);
    const launches = lower(assignments, this.target, "f32");
    const offsetOf = await plan.place(launches);
    const placeOf = (variable: Variable): Place => ({ offset: offsetOf(variable), size: variable.shape.at(-1)! });
    const partsOf = (starts: ReadonlyMap<Variable, number>): Part[] =>
      Array.from(starts, ([variable, start]) => ({ ...placeOf(variable), start }));

    // These kernels have no loop, so their `time` argument carries the scratch area's address.
    const scratch = Index.axis(TIME, 2 ** 32 / SCRATCH_UNIT).times(SCRATCH_UNIT);
    const module = assemble([
      ...launches.map(([kernel], i) => spansFunction(String(i), kernel, (buffer) => scratch.plus(offsetOf(buffer)))),
      ...copyFunctions(partsOf(loads), partsOf(stores)),
    ]);
    const program = this.device.loadWork(
      { url: new URL("./row-tiles.js", import.meta.url).href, create: runTiles },
      {
        module,
        kernelSizes: launches.map(([kernel]) => kernel.size),
        pages: this.#addScratch(scratchBytes),
        scratchBytes,
        rowBytes: 4 * this.width,
        tileRows,
        taskRows: TILES_IN_TASK * tileRows,
        inputs: inputs.map(placeOf),
        outputs: outputs.map(placeOf),
        uniforms: uniforms.map(placeOf),
      },
    );
    this.#programs.push(program);
    return (arrays) => {
      const large = [arrays.slots, ...(arrays.inputs ?? []), ...(arrays.outputs ?? [])];
      return program.run(arrays, ceilDiv(arrays.slots.length, TILES_IN_TASK * tileRows), large.every(isShared));
    };
  }

  /** Each page's rows. All pages but the last have equally many. */
  hostViews(): Uint32Array[] {
    return this.#pages.map(({ memory, rows }) => new Uint32Array(memory.buffer, 0, rows * this.width));
  }

  /** Frees the pages. Only the device calls this, once no command uses the rows. */
  release(): void {
    for (const program of this.#programs.splice(0)) program.release();
    this.#pages.length = 0;
  }

  #addScratch(bytes: number): { memory: WebAssembly.Memory; first: number; rows: number; scratch: number }[] {
    return this.#pages.map((page, i) => {
      const { memory, rows, usedBytes: scratch } = page;
      page.usedBytes += this.device.threads * bytes;
      memory.grow(ceilDiv(page.usedBytes, PAGE_BYTES) - memory.buffer.byteLength / PAGE_BYTES);
      return { memory, first: i * this.#pageRows, rows, scratch };
    });
  }
}

/** The words of a row from `start` on, which a tile holds in one variable. */
interface Part extends Place {
  readonly start: number;
}

/** The functions `touch`, `load` and `store`. Each takes a scratch area, and the number of rows that it lists. */
function copyFunctions(loads: readonly Part[], stores: readonly Part[]): string[] {
  const eachRow = (name: string, body: readonly string[]): string =>
    `(func (export "${name}") ${declare("param", "scratch count")} (result i32) ${declare("local", "i row tile seen")}
${repeat(
  `(i32.lt_u ${get("i")} ${get("count")})`,
  `${set("row", `(i32.load (i32.add ${get("scratch")} (i32.shl ${get("i")} ${int(2)})))`)}
  ${body.join("\n")} ${advance("i", int(1))}`,
)} ${get("seen")})`;
  const touch = ({ start, size }: Part): string[] =>
    range(ceilDiv(Math.min(4 * size, MAX_UNROLLED_BYTES), CACHE_LINE)).map((line) =>
      set("seen", `(i32.or ${get("seen")} (i32.load offset=${4 * start + line * CACHE_LINE} ${get("row")}))`),
    );
  const copy = ({ start, size, offset }: Part, isLoad: boolean): string => {
    const inTile = set("tile", `(i32.add ${get("scratch")} (i32.mul ${get("i")} ${int(4 * size)}))`);
    const ends: Address[] = [
      { local: "row", offset: 4 * start },
      { local: "tile", offset },
    ];
    const [from, to] = isLoad ? ends : ends.toReversed();
    return `${inTile} ${copyBytes(to, from, 4 * size)}`;
  };
  return [
    eachRow("touch", loads.flatMap(touch)),
    eachRow(
      "load",
      loads.map((part) => copy(part, true)),
    ),
    eachRow(
      "store",
      stores.map((part) => copy(part, false)),
    ),
  ];
}

interface Address {
  readonly local: string;
  readonly offset: number;
}

function copyBytes(to: Address, from: Address, bytes: number): string {
  if (bytes > MAX_UNROLLED_BYTES)
    return `(memory.copy ${[to, from].map(({ local, offset }) => `(i32.add ${get(local)} ${int(offset)})`).join(" ")} ${int(bytes)})`;
  const move = (type: string, at: number): string =>
    `(${type}.store offset=${to.offset + at} ${get(to.local)} (${type}.load offset=${from.offset + at} ${get(from.local)}))`;
  const vectors = range(bytes >> 4).map((i) => move("v128", 16 * i));
  return [...vectors, ...range((bytes % 16) / 4).map((i) => move("i32", (bytes & ~15) + 4 * i))].join(" ");
}
