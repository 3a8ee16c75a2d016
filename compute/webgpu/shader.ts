// Puts the code of a launch's kernels into one shader, with the buffers that they bind.

import { BATCH, TIME } from "../lowering/kernel.js";
import type { Region } from "../lowering/region.js";
import { assembleShader } from "./raw-shader.js";
import { type Rounding, ROUNDING_FUNCTIONS } from "./rounding.js";

export interface Shader {
  readonly code: string;
  readonly bindings: readonly Region[];
  readonly workgroups: number;
  /** Whether one more binding follows: a uniform that holds the loop's step. */
  readonly readsTime: boolean;
}

/** What the workgroups of one kernel do. */
export interface KernelCode {
  readonly workgroups: number;
  readonly threads: number;
  /** The entries that the kernel needs of `scratch`, an array of vec4u in workgroup memory. */
  readonly scratch: number;
  /** WGSL that sees `group` and `thread`, and a `zero` that no compiler can fold. */
  readonly body: string;
  /** Whether the body runs a whole loop, and so counts its steps itself. */
  readonly setsTime?: boolean;
}

export class ShaderBuilder {
  readonly #bindings: { name: string; region: Region; type: string; isWritten: boolean }[] = [];
  readonly #directives = new Set<string>();
  readonly #functions = new Map<string, string>();

  constructor(private readonly rounding: Rounding) {}

  /** Binds part of a buffer as an array of `type`, and returns its name. */
  bind(region: Region, type: string, isWritten = false): string {
    const isSame = ({ buffer, start, size }: Region): boolean =>
      buffer === region.buffer && start.key === region.start.key && size === region.size;
    const known = this.#bindings.find(
      (other) => !isWritten && !other.isWritten && other.type === type && isSame(other.region),
    );
    if (known) return known.name;
    const name = `buffer${this.#bindings.length}`;
    this.#bindings.push({ name, region, type, isWritten });
    return name;
  }

  require(directive: string): void {
    this.#directives.add(directive);
  }

  /** Adds a function, whose text starts at its parameters, and returns its name. */
  define(text: string): string {
    if (!this.#functions.has(text)) this.#functions.set(text, `function${this.#functions.size}`);
    return this.#functions.get(text)!;
  }

  defineKernel({ body }: KernelCode): string {
    return this.define(`(group: u32, thread: u32, zero: u32) {\n${body}\n}`);
  }

  /** The kernels must have the same number of threads. Each takes the next run of workgroups. */
  build(kernels: readonly KernelCode[]): Shader {
    let workgroups = 0;
    const branches = kernels.map((kernel) => {
      const call = `${this.defineKernel(kernel)}(group - ${workgroups}u, thread, grid.z);`;
      workgroups += kernel.workgroups;
      return `if (group < ${workgroups}u) { ${call} }`;
    });
    // WebGPU lets a dispatch read a buffer or write it, but not both, even in parts that lie apart.
    const written = new Set(this.#bindings.filter(({ isWritten }) => isWritten).map(({ region }) => region.buffer));
    const [reads, writes] = [false, true].map((isWritten) =>
      this.#bindings.filter(({ region }) => written.has(region.buffer) === isWritten),
    );
    const { narrow, toHalf } = ROUNDING_FUNCTIONS[this.rounding];
    let functions = Array.from(this.#functions, ([text, name]) => `fn ${name}${text}`).join("\n");
    // A shader that names f16 needs that feature.
    if (functions.includes("narrow(")) functions += `\nfn narrow${narrow}`;
    if (functions.includes("toHalf(")) functions += `\nfn toHalf${toHalf}`;
    if (/\bf16\b/.test(functions + this.#bindings.map(({ type }) => type).join())) this.require("enable f16;");
    const [{ setsTime }] = kernels;
    const readsTime = !setsTime && new RegExp(`\\b${TIME}\\b`).test(functions);
    const code = assembleShader({
      threads: kernels[0].threads,
      directives: [...this.#directives],
      reads: Object.fromEntries(reads.map(({ name, type }) => [name, type])),
      writes: Object.fromEntries(writes.map(({ name, type }) => [name, type])),
      uniforms: { [TIME]: readsTime && "u32" },
      functions: `var<workgroup> scratch: array<vec4u, ${Math.max(1, ...kernels.map(({ scratch }) => scratch))}>;
var<private> ${BATCH}: u32;
var<private> opaqueZero: u32;
${setsTime ? `var<private> ${TIME}: u32;` : ""}
${functions}`,
      main: `opaqueZero = grid.z;\n${branches.join("\nelse ")}`,
    });
    return { code, bindings: [...reads, ...writes].map(({ region }) => region), workgroups, readsTime };
  }
}
