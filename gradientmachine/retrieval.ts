// The parts of a model that has a retrieval cost: its two towers, and the inputs that say what a user has had.

import { isOneIdInRow, isSequence } from "./batch.js";
import { groupRowsOf } from "./costs/retrieval.js";
import { expectOneOf, ModelError } from "./errors.js";
import { itemInputsIn } from "./input-uses.js";
import type { Network } from "./network.js";
import { receptiveFieldOf } from "./receptive-field.js";
import { layerNodesIn } from "./wiring.js";

export interface Retrieval {
  /** The layers that give the two vectors. */
  readonly query: string;
  readonly candidate: string;
  readonly item: string;
  /** Whether `item` is a sequence, of which each token's query predicts the next. */
  readonly isSequential: boolean;
  readonly user?: string;
  /** The query's inputs that are lists of items. */
  readonly histories: readonly string[];
  readonly repeats: boolean;
  readonly temperature: number;
  /** The rows of a batch that are one another's negatives. A slice holds whole groups. */
  readonly groupRows: number;
}

/** Undefined for a network with no such cost. Throws ModelError. */
export function retrievalOf(network: Network): Retrieval | undefined {
  const { inputs, nodes } = network;
  const [objective, second] = network.objectives.filter(({ options }) => options.type === "inBatchSoftmax");
  if (objective?.options.type !== "inBatchSoftmax") return undefined;
  if (second) throw new ModelError(second.path, "expected only one inBatchSoftmax cost");
  const { options, path, layers } = objective;
  const { item, repeats, temperature } = options;
  const [query, candidate] = layers;
  const isSequential = isSequence(inputs[item]);

  const seesItem = receptiveFieldOf(nodes, item, query).some(([, to]) => !isSequential || to > 0);
  if (seesItem) {
    const remedy = isSequential ? "let no layer look ahead, as `causal: true` does" : "give the query first";
    throw new ModelError([...path, "input"], `the query, ${query}, can see the ${item} that it should find; ${remedy}`);
  }
  if (isSequential && receptiveFieldOf(nodes, item, candidate).some(([from, to]) => from !== 0 || to !== 0))
    throw new ModelError([...path, "input"], `the candidate, ${candidate}, must read each token of ${item} by itself`);

  const features = network.featuresOf([query]);
  const histories = itemInputsIn(nodes.flatMap(layerNodesIn), (tensor) => network.ownerOf(tensor), features, item);
  const ids = features.filter((input) => isOneIdInRow(inputs[input]) && !histories.includes(input));
  const choices = Object.keys(inputs).filter((input) => isOneIdInRow(inputs[input]));
  // An id beside other features may be a country or a device, whose rows are not one user's.
  const isOnlyId = ids.length === 1 && features.length === 1;
  const user =
    options.user === undefined
      ? isOnlyId
        ? ids[0]
        : undefined
      : expectOneOf([...path, "user"], String(options.user), choices, "an input of one class or id for each row");
  if (user === undefined && ids.length > 0 && histories.length === 0 && !repeats)
    throw new ModelError(
      [...path, "user"],
      `expected the input or column that is the user, since the query reads ${features.join(" and ")}; or else repeats: true`,
    );
  const groupRows = groupRowsOf(options, isSequential);
  return { query, candidate, item, isSequential, user, histories, repeats, temperature, groupRows };
}
