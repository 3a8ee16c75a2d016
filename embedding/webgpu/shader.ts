// Wraps a table's WGSL into shaders with one thread for each item of a batch, and keeps them for that batch.

import { ceilDiv, type RawShader, type ShaderDevice } from "../../compute/index.js";
import type { KeyBatch } from "../backend.js";
import { NONE } from "../keys.js";

const THREADS = 128;

/** `main` sees the batch's `header`, the key's index `i`, `part`, which is below `parts`, and `item` = i·parts + part. */
export interface BatchShader extends Pick<RawShader, "reads" | "writes" | "functions" | "main" | "variables"> {
  /** Whether it also runs past the batch's count, up to its capacity. */
  readonly coversCapacity?: boolean;
}

/**
 * Finds `cell`, the one of `count` zeroed `cells` that all copies of `keys[i]` share, and which will hold the last of
 * them plus 1. A spurious failure of the swap is retried, so no thread waits for another.
 */
export const claimCell = (count: number): string => `let key = keys[i];
  var cell = hash(vec2u(key).y, vec2u(key).x) % ${count}u;
  loop {
    let swap = atomicCompareExchangeWeak(&cells[cell], 0u, i + 1u);
    if (swap.exchanged) { break; }
    if (swap.old_value == 0u) { continue; }
    if (all(keys[swap.old_value - 1u] == key)) { atomicMax(&cells[cell], i + 1u); break; }
    cell = (cell + 1u) % ${count}u;
  }`;

export class Shaders {
  readonly #known = new WeakMap<KeyBatch, Map<string, RawShader & BatchShader>>();

  constructor(private readonly device: ShaderDevice) {}

  /** `name` must differ for each shader that `write` may give for one batch. Each key gets `parts` threads. */
  run(batch: KeyBatch, name: string, write: () => BatchShader, parts = 1): Promise<void> {
    const known = this.#known.get(batch) ?? new Map<string, RawShader & BatchShader>();
    this.#known.set(batch, known);
    if (!known.has(name)) known.set(name, wrap(batch, write(), parts));
    const shader = known.get(name)!;
    const items = shader.coversCapacity ? batch.capacity : batch.count;
    return this.device.dispatch(shader, Math.max(1, ceilDiv(items * parts, THREADS)));
  }
}

/** The batch's `keys`, `slots` and `values` are bound under those names, unless the shader has its own. */
const wrap = (
  { header, keys, slots, values, capacity }: KeyBatch,
  shader: BatchShader,
  parts: number,
): RawShader & BatchShader => ({
  ...shader,
  threads: THREADS,
  uniforms: { header: "Header" },
  variables: { header, keys, slots, values, ...shader.variables },
  functions: `const NONE = ${NONE}u;\nstruct Header { count: u32, clock: vec2u }\n${shader.functions ?? ""}`,
  main: `let item = group * ${THREADS}u + thread;
    let i = item / ${parts}u;
    let part = item % ${parts}u;
    if (i >= ${shader.coversCapacity ? `${capacity}u` : "header.count"}) { return; }
    ${shader.main}`,
});
