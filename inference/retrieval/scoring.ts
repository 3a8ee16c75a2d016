// Prepares the scoring of a retrieval model from the log that came before the rows that are scored.

import { inMultiplesOf, type Rows } from "../../data/index.js";
import type { GradientMachine, Network, ScoringContext } from "../../gradientmachine/index.js";
import { Catalogue, ItemCounts, SeenItems } from "./interactions.js";
import { Retriever } from "./retriever.js";

/** The most rows in a batch that is scored. A retrieval cost takes one group at a time, however training was sliced. */
export const scoringCapacity = ({ retrieval }: Network, stepRows: number, sliceRows: number): number =>
  retrieval ? Math.min(retrieval.groupRows, stepRows) : sliceRows;

/** A retrieval cost's groups are runs of `capacity` rows, wherever the pieces that they come in end. */
export const inWholeGroups = (network: Network, pieces: AsyncIterable<Rows>, capacity: number): AsyncIterable<Rows> =>
  network.retrieval ? inMultiplesOf(capacity, pieces) : pieces;

export class RetrievalScoring {
  /** The catalogue is the items of `log`, unless one is `given`. `capacity` is the most rows in a batch. */
  static async read(
    machine: GradientMachine,
    log: readonly AsyncIterable<Rows>[],
    capacity: number,
    given?: Catalogue,
  ): Promise<RetrievalScoring> {
    const { network } = machine;
    const ranksCatalogue = network.evaluators.some(({ definition }) => !definition.observe);
    const counts = new ItemCounts(network);
    const catalogue = given ?? new Catalogue(network);
    const seen = new SeenItems(network);
    for (const pieces of log) {
      for await (const piece of pieces) {
        counts.add(piece);
        if (ranksCatalogue) seen.add(piece);
        if (ranksCatalogue && !given) catalogue.add(piece);
      }
    }
    return new RetrievalScoring(counts, capacity, ranksCatalogue ? new Retriever(machine, catalogue, seen) : undefined);
  }

  private constructor(
    private readonly counts: ItemCounts,
    private readonly capacity: number,
    private readonly retriever?: Retriever,
  ) {}

  /** The context for the machine's weights as they are now. */
  async prepare(): Promise<ScoringContext> {
    const { retriever, capacity } = this;
    await retriever?.embed();
    return {
      shareOf: this.counts.shareOf,
      rank: retriever && ((batch, firstRow) => retriever.rank(batch, firstRow, capacity)),
    };
  }
}
