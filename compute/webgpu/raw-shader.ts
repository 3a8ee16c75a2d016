// Assembles a WGSL module. Every shader passes through here: those generated from graphs, and hand-written ones.

import { ceilDiv } from "../arithmetic.js";
import { LOWEST } from "../graph/operations.js";
import type { Variable } from "../graph/tensor.js";

/** WGSL types, by the names that the code uses. An entry that is false is not bound. */
type BindingTypes = Readonly<Record<string, string | false>>;

export interface ShaderSource {
  readonly threads: number;
  readonly directives?: readonly string[];
  /** Storage arrays, with the types of their elements. Plain WebGPU allows eight in all. */
  readonly reads?: BindingTypes;
  readonly writes?: BindingTypes;
  readonly uniforms?: BindingTypes;
  /** Constants of type f32. */
  readonly constants?: Readonly<Record<string, number>>;
  /** Declarations. These and `main` may call `hash`, which is `hashWords`. */
  readonly functions?: string;
  /** The entry point's body. It sees `group`, the workgroup's number, which may pass the count asked for, and `thread`. */
  readonly main: string;
}

export interface RawShader extends ShaderSource {
  /** The variable for each binding's name. */
  readonly variables: Readonly<Record<string, Variable>>;
}

/** WebGPU's limit on a dimension of a dispatch. More workgroups are folded into rows. */
const GRID_WIDTH = 65535;

export const gridOf = (groups: number): [number, number] => [Math.min(groups, GRID_WIDTH), ceilDiv(groups, GRID_WIDTH)];

/** WGSL cannot spell ∞, so a number beyond f32 becomes the nearest finite one. */
export const floatLiteral = (value: number): string => `${Math.min(Math.max(Math.fround(value), LOWEST), -LOWEST)}f`;

const LIBRARY = `fn hash(key: u32, counter: u32) -> u32 {
  var x = key ^ ((counter + 1u) * 0x9e3779b9u);
  x = (x ^ (x >> 16u)) * 0x7feb352du;
  x = (x ^ (x >> 15u)) * 0x846ca68bu;
  return x ^ (x >> 16u);
}`;

/** The names of a shader's bindings, in the order of their numbers. */
export const bindingNames = ({ reads, writes, uniforms }: ShaderSource): string[] =>
  [reads, writes, uniforms].flatMap((types = {}) => Object.keys(types).filter((name) => types[name]));

export function assembleShader(source: ShaderSource): string {
  const { threads, directives = [], reads = {}, writes = {}, uniforms = {}, constants = {} } = source;
  const names = bindingNames(source);
  const declare = (name: string): string =>
    uniforms[name]
      ? `var<uniform> ${name}: ${uniforms[name]}`
      : `var<storage, ${writes[name] ? "read_write" : "read"}> ${name}: array<${writes[name] || reads[name]}>`;
  const floats = Object.entries(constants).map(([name, value]) => `const ${name} = ${floatLiteral(value)};`);
  return `${[...directives, ...floats].join("\n")}
${names.map((name, i) => `@group(0) @binding(${i}) ${declare(name)};`).join("\n")}
${LIBRARY}
${source.functions ?? ""}
@compute @workgroup_size(${threads})
fn main(@builtin(workgroup_id) grid: vec3u, @builtin(local_invocation_index) thread: u32) {
${names.map((name) => `_ = &${name};`).join(" ")}
let group = grid.x + grid.y * ${GRID_WIDTH}u;
${source.main}
}`;
}
