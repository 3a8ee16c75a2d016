// Puts the routines of a launch's kernels into one shader, with the buffers that they bind.

import { GRID_WIDTH } from "../device.js";
import { BATCH, TIME } from "../lowering/kernel.js";
import type { Reach } from "../lowering/reach.js";
import { HASH_WGSL } from "../random.js";

export interface Shader {
  readonly code: string;
  readonly bindings: readonly Reach[];
  readonly workgroups: number;
  /** Whether one more binding follows: a uniform that holds the loop's step. */
  readonly readsTime: boolean;
}

/** What the workgroups of one kernel do. */
export interface Routine {
  readonly workgroups: number;
  readonly threads: number;
  /** The entries that it needs of `scratch`, an array of vec4u in workgroup memory. */
  readonly scratch: number;
  /** It sees the numbers of its workgroup and its place in it, `group` and `thread`, and a `zero` that no compiler can see. */
  readonly body: string;
}

export class ShaderBuilder {
  readonly #bindings: { reach: Reach; type: string; isWritten: boolean }[] = [];
  readonly #directives = new Set<string>();
  readonly #functions = new Map<string, string>();

  /** Binds part of a buffer as an array of `type`, and returns its name. */
  bind(reach: Reach, type: string, isWritten = false): string {
    if (type.includes("f16")) this.require("enable f16;");
    return `buffer${this.#bindings.push({ reach, type, isWritten }) - 1}`;
  }

  require(directive: string): void {
    this.#directives.add(directive);
  }

  /** Adds a function, whose text starts at its parameters, and returns its name. */
  define(text: string): string {
    if (!this.#functions.has(text)) this.#functions.set(text, `function${this.#functions.size}`);
    return this.#functions.get(text)!;
  }

  /** The routines must have the same number of threads. Each takes the next run of workgroups. */
  build(routines: readonly Routine[]): Shader {
    let workgroups = 0;
    const branches = routines.map((routine) => {
      const name = this.define(`(group: u32, thread: u32, zero: u32) {\n${routine.body}\n}`);
      const call = `${name}(group - ${workgroups}u, thread, grid.z);`;
      workgroups += routine.workgroups;
      return `if (group < ${workgroups}u) { ${call} }`;
    });
    // WebGPU lets a dispatch read a buffer or write it, but not both, even in parts that lie apart.
    const written = new Set(this.#bindings.filter(({ isWritten }) => isWritten).map(({ reach }) => reach.buffer));
    const declarations = this.#bindings.map(({ reach, type }, i) => {
      const mode = written.has(reach.buffer) ? "read_write" : "read";
      return `@group(0) @binding(${i}) var<storage, ${mode}> buffer${i}: array<${type}>;`;
    });
    const functions = Array.from(this.#functions, ([text, name]) => `fn ${name}${text}`).join("\n");
    const readsTime = new RegExp(`\\b${TIME}\\b`).test(functions);
    const code = `${[...this.#directives].join("\n")}
${declarations.join("\n")}
${readsTime ? `@group(0) @binding(${declarations.length}) var<uniform> ${TIME}: u32;` : ""}
var<workgroup> scratch: array<vec4u, ${Math.max(1, ...routines.map(({ scratch }) => scratch))}>;
var<private> ${BATCH}: u32;
${HASH_WGSL}
${functions}
@compute @workgroup_size(${routines[0].threads})
fn main(@builtin(workgroup_id) grid: vec3u, @builtin(local_invocation_index) thread: u32) {
${declarations.map((_, i) => `_ = &buffer${i};`).join(" ")}
let group = grid.x + grid.y * ${GRID_WIDTH}u;
${branches.join("\nelse ")}
}`;
    return { code, bindings: this.#bindings.map(({ reach }) => reach), workgroups, readsTime };
  }
}
