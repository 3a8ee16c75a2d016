// Testing and predicting: the two uses of a trained network.

import { joinArrays, softmax } from "../compute/index.js";
import { meanOf } from "./evaluators.js";
import type { Batch } from "./batch.js";
import type { GradientMachine } from "./machine.js";

/** The mean cost, as `cost`, and each evaluator's score. One that has no meaning on these rows is null. */
export type Scores = Record<string, number | null>;

/** Scores the rows of `batches`, each of at most `rows`. */
export async function evaluate(
  machine: GradientMachine,
  rows: number,
  batches: AsyncIterable<Batch> | Iterable<Batch>,
): Promise<Scores> {
  const { network } = machine;
  const { cost, evaluators } = network;
  const forward = machine.forward(rows, (output, feed) => {
    const label = network.label(feed);
    const observed = [...evaluators.values()].map((evaluator) =>
      evaluator.observe(cost.classifier!.logits(output), label),
    );
    return [cost.perRow(output, label), ...observed];
  });
  const seen: Float32Array[][] = [];
  for await (const batch of batches) seen.push(await forward(batch));
  const scorers = [["cost", { score: meanOf }] as const, ...evaluators];
  return Object.fromEntries(
    scorers.map(([name, scorer], i) => [name, scorer.score(joinArrays(seen.map((parts) => parts[i]))) ?? null]),
  );
}

/** Returns a function that gives each row's output, one after another: for a classifier, each class's probability. */
export function predictor(machine: GradientMachine, rows: number): (batch: Batch) => Promise<Float32Array> {
  const { classifier } = machine.network.cost;
  const forward = machine.forward(rows, (output) => [classifier ? softmax(classifier.logits(output), 1) : output]);
  return async (batch) => (await forward(batch))[0];
}
