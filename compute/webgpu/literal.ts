// Prints a number as WGSL. It stands apart, so that importing it loads no back end.

import { LOWEST } from "../graph/operations.js";

/** WGSL cannot spell ∞, so a number beyond f32 becomes the nearest finite one. */
export const floatLiteral = (value: number): string => `${Math.min(Math.max(Math.fround(value), LOWEST), -LOWEST)}f`;
