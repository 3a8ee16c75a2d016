// Ways to draw first values that need no shape, and so serve the new rows of a hash table too.
import { z } from "zod";

export const spread = z.number().min(0);

export const distributionSchema = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("constant"), value: z.number().default(0) }),
  z.strictObject({ type: z.literal("normal"), mean: z.number().default(0), deviation: spread.default(1) }),
  z
    .strictObject({ type: z.literal("uniform"), low: z.number().default(0), high: z.number().default(1) })
    .refine(({ low, high }) => low <= high, "expected low to be at most high, which is 1 by default"),
]);
