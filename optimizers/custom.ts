// An optimizer that a user has defined. Its rule travels as a formula, so servers and checkpoints need none of their code.

import { z } from "zod";
import { applyFormula, constant, type Formula, type Tensor, traceFormula } from "../compute/index.js";

const MAX_TERMS = 1000;
const MAX_STATES = 8;

const word = z.string().regex(/^[A-Za-z][A-Za-z\d]{0,31}$/, "expected up to 32 letters and digits, a letter first");

export const customShape = {
  definition: word,
  state: z.array(word).max(MAX_STATES),
  formula: z.strictObject({
    terms: z.array(z.union([z.number(), z.string(), z.tuple([z.string()], z.int())])).max(MAX_TERMS),
    results: z.record(z.string(), z.int()),
  }),
};
type Custom = z.output<z.ZodObject<typeof customShape>>;

/** What a formula reads besides its state. It gives a `direction`, and the state's next values. */
const ARGUMENTS = ["gradient", "weight", "step"];

/** The prefix keeps a slot apart from those of other rules, and from the other vectors of a checkpoint. */
const slotOf = ({ definition }: Custom, name: string): string => `${definition}_${name}`;

export function traceRule(
  state: readonly string[],
  update: (now: Record<string, Tensor>) => Record<string, Tensor>,
): Formula {
  return traceFormula([...ARGUMENTS, ...state], update);
}

export function checkRule({ state, formula }: Custom, context: z.RefinementCtx): void {
  const refuse = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
  const names = [...ARGUMENTS, "direction", ...state];
  if (new Set(names).size < names.length)
    return refuse("state", `expected distinct names, other than ${ARGUMENTS.join(", ")} and direction`);
  const [expected, found] = [["direction", ...state], Object.keys(formula.results)].map((some) =>
    some.sort().join(", "),
  );
  if (expected !== found) return refuse("formula", `expected it to give ${expected}, found ${found || "nothing"}`);
  try {
    applyFormula(formula, Object.fromEntries([...ARGUMENTS, ...state].map((name) => [name, constant(0)])));
  } catch (error) {
    refuse("formula", (error as Error).message);
  }
}

/** A transform that replaces the direction. */
export function customRule(custom: Custom): {
  slots: string[];
  scalars(count: number): { step: number };
  update(now: Record<string, Tensor>): Record<string, Tensor>;
} {
  const { state, formula } = custom;
  return {
    slots: state.map((name) => slotOf(custom, name)),
    scalars: (step) => ({ step }),
    update(now) {
      const old = Object.fromEntries(state.map((name) => [name, now[slotOf(custom, name)]]));
      const next = applyFormula(formula, { ...old, gradient: now.direction, weight: now.weight, step: now.step });
      const slots = Object.fromEntries(state.map((name) => [slotOf(custom, name), next[name]]));
      return { ...slots, direction: next.direction };
    },
  };
}
