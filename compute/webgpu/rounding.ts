// Rounding to f16 in a shader. `toHalf` gives the rounded value as f32, and `narrow` as f16.

/**
 * The conversion instruction, or integer operations on the bits. The first takes a fifth of the instructions, but WGSL
 * lets it round either way and flush subnormal values.
 */
export type Rounding = "hardware" | "bits";

/** Drivers optimize `f32(f16(x))` away, so the f16 passes through an operation with `opaqueZero`. */
export const ROUNDING_FUNCTIONS: Record<Rounding, Record<"toHalf" | "narrow", string>> = {
  hardware: {
    toHalf: `(x: f32) -> f32 { return f32(bitcast<vec2<f16>>(bitcast<u32>(vec2<f16>(f16(x))) ^ opaqueZero).x); }`,
    narrow: `(x: f32) -> f16 { return f16(x); }`,
  },
  bits: {
    toHalf: `(x: f32) -> f32 {
let magnitude = bitcast<u32>(x) & 0x7fffffffu;
let normal = select((magnitude + 0xfffu + ((magnitude >> 13u) & 1u)) & 0xffffe000u, 0x7f800000u, magnitude >= 0x477ff000u);
let subnormal = bitcast<u32>(round(abs(x) * 0x1p24f) * 0x1p-24f);
return bitcast<f32>(select(normal, subnormal, magnitude < 0x38800000u) | (bitcast<u32>(x) & 0x80000000u));
}`,
    narrow: `(x: f32) -> f16 { return f16(toHalf(x)); }`,
  },
};
