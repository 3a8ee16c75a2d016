// Wraps a table's WGSL into shaders with one thread for each item of a batch, and keeps them for that batch.

import { ceilDiv, GRID_WIDTH, type RawShader, type ShaderDevice, type Variable } from "../../compute/index.js";
import type { KeyBatch } from "../backend.js";
import { NONE } from "../keys.js";

const THREADS = 128;

export interface Binding {
  readonly variable: Variable;
  /** Of an element of the array. */
  readonly type: string;
  readonly isWritten: boolean;
}

export const reads = (variable: Variable, type: string): Binding => ({ variable, type, isWritten: false });
export const writes = (variable: Variable, type: string): Binding => ({ variable, type, isWritten: true });

export interface Source {
  /** By their names in the code, which must use them all. Plain WebGPU allows eight. */
  readonly bindings: Record<string, Binding | undefined | false>;
  readonly functions?: string;
  /** Sees the item's number `i`, the `header`, and `part`, which is below `parts`. */
  readonly main: string;
  /** Whether it also runs for the places past the batch's count. */
  readonly coversRoom?: boolean;
}

/**
 * Finds `cell`, the one of `count` zeroed `cells` that all copies of `keys[i]` share, and which will hold the last of
 * them plus 1. A swap that fails for no reason is tried again, which waits for nobody.
 */
export const claiming = (count: number): string => `let key = keys[i];
  var cell = hash(vec2u(key).y, vec2u(key).x) % ${count}u;
  loop {
    let swap = atomicCompareExchangeWeak(&cells[cell], 0u, i + 1u);
    if (swap.exchanged) { break; }
    if (swap.old_value == 0u) { continue; }
    if (all(keys[swap.old_value - 1u] == key)) { atomicMax(&cells[cell], i + 1u); break; }
    cell = (cell + 1u) % ${count}u;
  }`;

type Assembled = RawShader & Pick<Source, "coversRoom">;

export class Shaders {
  readonly #known = new WeakMap<KeyBatch, Map<string, Assembled>>();

  constructor(private readonly device: ShaderDevice) {}

  /** `name` tells apart all that `write` may give for one batch. Each item gets `parts` threads. */
  run(batch: KeyBatch, name: string, write: () => Source, parts = 1): Promise<void> {
    const known = this.#known.get(batch) ?? new Map<string, Assembled>();
    this.#known.set(batch, known);
    if (!known.has(name)) known.set(name, assemble(batch, write(), parts));
    const shader = known.get(name)!;
    const items = shader.coversRoom ? batch.room : batch.count;
    return this.device.dispatch(shader, Math.max(1, ceilDiv(items * parts, THREADS)));
  }
}

function assemble(
  { header, room }: KeyBatch,
  { bindings, functions = "", main, coversRoom }: Source,
  parts: number,
): Assembled {
  const used = Object.entries(bindings).flatMap(([name, binding]) => (binding ? { name, ...binding } : []));
  const declarations = used.map(
    ({ name, type, isWritten }, i) =>
      `@group(0) @binding(${i + 1}) var<storage, ${isWritten ? "read_write" : "read"}> ${name}: array<${type}>;`,
  );
  const code = `const NONE = ${NONE}u;
struct Header { count: u32, clock: vec2u }
@group(0) @binding(0) var<uniform> header: Header;
${declarations.join("\n")}
${functions}
@compute @workgroup_size(${THREADS})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let thread = id.x + id.y * ${GRID_WIDTH * THREADS}u;
  let i = thread / ${parts}u;
  let part = thread % ${parts}u;
  if (i >= ${coversRoom ? `${room}u` : "header.count"}) { return; }
  ${main}
}`;
  return { code, coversRoom, variables: [header, ...used.map(({ variable }) => variable)] };
}
