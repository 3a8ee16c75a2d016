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
}

export class Shaders {
  readonly #known = new WeakMap<KeyBatch, Map<string, RawShader>>();

  constructor(private readonly device: ShaderDevice) {}

  /** `name` tells apart all that `write` may give for one batch. Each item gets `parts` threads. */
  run(batch: KeyBatch, name: string, write: () => Source, parts = 1): Promise<void> {
    const known = this.#known.get(batch) ?? new Map<string, RawShader>();
    this.#known.set(batch, known);
    if (!known.has(name)) known.set(name, assemble(batch, write(), parts));
    return this.device.dispatch(known.get(name)!, Math.max(1, ceilDiv(batch.count * parts, THREADS)));
  }
}

function assemble({ header }: KeyBatch, { bindings, functions = "", main }: Source, parts: number): RawShader {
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
  if (i >= header.count) { return; }
  ${main}
}`;
  return { code, variables: [header, ...used.map(({ variable }) => variable)] };
}
