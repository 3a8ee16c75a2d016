// The catalogue of costs.

import { z } from "zod";
import type { Tensor } from "../../compute/index.js";
import type { CostContext, CostOutput, CostSignature } from "./cost.js";
import { custom } from "./custom.js";
import * as pointwise from "./pointwise.js";
import * as ranking from "./ranking.js";
import { inBatchSoftmax } from "./retrieval.js";
import * as sampled from "./sampled.js";
import { crf, ctc } from "./structured.js";

export type { CostContext, CostOutput } from "./cost.js";
export { pick } from "./losses.js";
export { collapse } from "./structured.js";

const catalogue = { ...pointwise, ...ranking, inBatchSoftmax, ...sampled, crf, ctc, custom };
const [first, ...others] = Object.values(catalogue).map((cost) => cost.schema);

export const costSchema = z.discriminatedUnion("type", [first, ...others]);
export type CostOptions = z.output<typeof costSchema>;

export type Cost = CostSignature & { build(outputs: Tensor[], cost: CostContext, options: object): CostOutput };

export const costOf = ({ type }: CostOptions): Cost => catalogue[type];

/** The input that holds a cost's right answers. */
export const labelOf = (options: CostOptions): string => ("item" in options ? options.item : options.label);
