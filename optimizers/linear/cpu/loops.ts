// The CPU's inner loops, in WebAssembly, which runs them five times as fast as JavaScript does. Arguments are addresses
// in bytes. A cell is 12 of them: its row, its feature and its value. `gradHess` has each row's g and h.

import { loadAssembler, wat } from "../../../compute/index.js";

export const CELL_BYTES = 12;

export interface Loops {
  /** Adds a cell's bytes to sizes[bins[feature]], for each of some entries. */
  count(from: number, to: number, bins: number, sizes: number): void;
  /** Writes each entry's cell at next[bins[feature]], and moves that on. `first` numbers the first entry. Returns the last's row. */
  scatter(from: number, to: number, bins: number, next: number, ends: number, first: number, row: number): number;
  /** Adds each cell's value times vector[feature] to sums[row]. */
  multiply(from: number, to: number, vector: number, sums: number): void;
  /** Adds each cell's g·x and h·x² to the two f64 of sums[feature]. */
  featureGradHess(from: number, to: number, gradHess: number, sums: number): void;
  /** Sets the two f64 at `sums` to Σg·x and Σh·x². */
  column(from: number, to: number, gradHess: number, sums: number): void;
  /** g += h·x·change. */
  update(from: number, to: number, gradHess: number, change: number): void;
  /** Over a list of margin deltas u: sets the two f64 at `sums` to Σh·u² and Σh·u. */
  moments(from: number, to: number, gradHess: number, sums: number): void;
  /** Over a list of margin deltas u: g += h·(u·length + offset). */
  advance(from: number, to: number, gradHess: number, length: number, offset: number): void;
}

const { get, int, set } = wat;
const plus = (name: string, by: number): string => `(local.tee $${name} (i32.add ${get(name)} ${int(by)}))`;
/** The address of element `index` of an array whose elements have 2^shift bytes. */
const element = (array: string, index: string, shift: number): string =>
  `(i32.add ${get(array)} (i32.shl ${index} ${int(shift)}))`;
const addTo = (type: string, address: string, term: string, adder = type): string =>
  `${set("place", address)} (${type}.store ${get("place")} (${adder}.add (${type}.load ${get("place")}) ${term}))`;

/** `body` for each `at` from its own value up to `to`. */
const loop = (name: string, signature: string, stride: number, body: string, result = ""): string =>
  `(func (export "${name}") (param $at i32) (param $to i32) ${signature} (local $place i32) (local $sum v128)
    (if (i32.lt_u ${get("at")} ${get("to")}) (then (loop ${body} (br_if 0 (i32.lt_u ${plus("at", stride)} ${get("to")})))))
    ${result})`;
const words = (names: string): string => wat.declare("param", names);

const [FIRST, SECOND] = [0, 4].map((offset) => `(i32.load offset=${offset} ${get("at")})`);
const VALUE = `(f32.load offset=8 ${get("at")})`;
const MOVE = `(f32.load ${get("at")})`;
const ofBin = (array: string): string => element(array, `(i32.load ${element("bins", FIRST, 2)})`, 2);
const TERMS = `(f64x2.promote_low_f32x4 (f32x4.mul (v128.load64_zero ${element("gradHess", FIRST, 3)})
  (f32x4.replace_lane 0 (f32x4.splat (f32.mul ${VALUE} ${VALUE})) ${VALUE})))`;
const addToGradient = (pair: string, move: string): string =>
  addTo("f32", pair, `(f32.mul (f32.load offset=4 ${get("place")}) ${move})`);

const SCATTER = `(loop (if (i32.le_u (i32.load ${element("ends", get("row"), 2)}) ${get("entry")}) (then (drop ${plus("row", 1)}) (br 1))))
  (local.set $cell (i32.load (local.tee $place ${ofBin("next")})))
  (i32.store ${get("cell")} ${get("row")})
  (i64.store offset=4 ${get("cell")} (i64.load ${get("at")}))
  (i32.store ${get("place")} ${plus("cell", CELL_BYTES)})
  (drop ${plus("entry", 1)})`;
const SCALED = `(f32.mul ${VALUE} (f32.load ${element("vector", SECOND, 2)}))`;
const MULTIPLY = addTo("f32", element("sums", FIRST, 2), SCALED);
const UPDATE = addToGradient(element("gradHess", FIRST, 3), `(f32.mul ${VALUE} ${get("change")})`);
const MOMENTS = `(local.set $sum (f64x2.add ${get("sum")} (f64x2.promote_low_f32x4 (f32x4.mul (v128.load32_splat offset=4 ${get("gradHess")})
  (f32x4.replace_lane 1 (f32x4.splat (f32.mul ${MOVE} ${MOVE})) ${MOVE}))))) (drop ${plus("gradHess", 8)})`;
const ADVANCE = `${addToGradient(get("gradHess"), `(f32.add (f32.mul ${MOVE} ${get("length")}) ${get("offset")})`)} (drop ${plus("gradHess", 8)})`;
const STORE_SUM = `(v128.store ${get("sums")} ${get("sum")})`;

const FUNCTIONS = [
  loop("count", words("bins sizes"), 8, addTo("i32", ofBin("sizes"), int(CELL_BYTES))),
  loop("scatter", `${words("bins next ends entry row")} (result i32) (local $cell i32)`, 8, SCATTER, get("row")),
  loop("multiply", words("vector sums"), CELL_BYTES, MULTIPLY),
  loop(
    "featureGradHess",
    words("gradHess sums"),
    CELL_BYTES,
    addTo("v128", element("sums", SECOND, 4), TERMS, "f64x2"),
  ),
  loop("column", words("gradHess sums"), CELL_BYTES, `(local.set $sum (f64x2.add ${get("sum")} ${TERMS}))`, STORE_SUM),
  loop("update", `${words("gradHess")} (param $change f32)`, CELL_BYTES, UPDATE),
  loop("moments", words("gradHess sums"), 4, MOMENTS, STORE_SUM),
  loop("advance", `${words("gradHess")} (param $length f32) (param $offset f32)`, 4, ADVANCE),
];

let module: WebAssembly.Module | undefined;

export async function compileLoops(): Promise<WebAssembly.Module> {
  const { assemble } = await loadAssembler();
  return (module ??= assemble(FUNCTIONS, { isShared: false }));
}
