// Converts between f32 and the wire's bf16 on a GPU, so that the host copies half as many bytes and converts none.

import { ceilDiv, type RawShader, type ShaderDevice, Variable } from "../../compute/index.js";
import type { Span } from "../../util/index.js";

const THREADS = 256;

/** Converts a span of the values, whose halves are the first of theirs. The command takes its place in the device's order at once. */
export type Convert = (span: Span) => Promise<void>;

/** Memory for `count` values of bf16. */
export const halvesFor = (count: number): Variable => new Variable([ceilDiv(count, 2)], "u32");

export const compileWiden = (device: ShaderDevice, halves: Variable, values: Variable): Promise<Convert> =>
  compile(device, {
    reads: { halves: "u32" },
    writes: { values: "u32" },
    variables: { halves, values },
    main: `values[at] = halves[pair] << 16u;
      if (hasSecond) { values[at + 1u] = halves[pair] & 0xffff0000u; }`,
  });

/** Rounds as `toBf16` does or, with a `residual` for each value, as `toBf16WithFeedback`. */
export function compileNarrow(
  device: ShaderDevice,
  values: Variable,
  halves: Variable,
  residual?: Variable,
): Promise<Convert> {
  const withFeedback = `let value = bitcast<f32>(values[at]) + residual[at];
    let half = rounded(bitcast<u32>(value));
    residual[at] = select(value - bitcast<f32>(half << 16u), 0f, (half & 0x7f80u) == 0x7f80u);
    return half;`;
  return compile(device, {
    reads: { values: "u32" },
    writes: { halves: "u32", residual: residual ? "f32" : false },
    variables: { values, halves, ...(residual && { residual }) },
    functions: `fn rounded(bits: u32) -> u32 {
        return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, (bits & 0x7fffffffu) > 0x7f800000u);
      }
      fn narrow(at: u32) -> u32 { ${residual ? withFeedback : "return rounded(values[at]);"} }`,
    main: `var both = narrow(at);
      if (hasSecond) { both |= narrow(at + 1u) << 16u; }
      halves[pair] = both;`,
  });
}

/** A thread takes word `pair` of the halves, and the values from `at` on. */
async function compile(device: ShaderDevice, source: Omit<RawShader, "threads">): Promise<Convert> {
  const span = new Variable([2], "u32");
  const shader: RawShader = {
    ...source,
    threads: THREADS,
    uniforms: { span: "vec2u" },
    variables: { ...source.variables, span },
    main: `let pair = group * ${THREADS}u + thread;
      if (2u * pair >= span.y) { return; }
      let at = span.x + 2u * pair;
      let hasSecond = 2u * pair + 1u < span.y;
      ${source.main}`,
  };
  const convert: Convert = ({ offset, size }) => {
    device.write(span, Uint32Array.of(offset, size));
    return device.dispatch(shader, Math.max(1, ceilDiv(size, 2 * THREADS)));
  };
  await device.allocate(Object.values(shader.variables));
  // Only a shader's first dispatch waits for it to be compiled.
  await convert({ offset: 0, size: 0 });
  return convert;
}
