// The blocks of an arena that an update's graph covers: all of them, or some that are chosen at run time.

import * as t from "../compute/index.js";
import type { Span } from "../util/index.js";
import { BLOCK_SIZE } from "./blocks.js";

/** Both give a flat tensor, with a value for each weight of the blocks. */
export interface BlockView {
  /** `arena` has a value for each weight of the arena. */
  values(arena: t.Variable): t.Tensor;
  /** `byBlock` is [blocks, 1], with a value for each block of the whole layout. */
  spread(byBlock: t.Variable): t.Tensor;
}

function spreadOver(byBlock: t.Tensor): t.Tensor {
  return t.reshape(t.broadcast(byBlock, [byBlock.size, BLOCK_SIZE]), [byBlock.size * BLOCK_SIZE]);
}

const blocksOf = (byBlock: t.Variable, { offset, size }: Span): t.Tensor =>
  t.slice(byBlock, 0, offset / BLOCK_SIZE, size / BLOCK_SIZE);

export const allBlocks = (arena: Span): BlockView => ({
  values: (variable) => variable,
  spread: (byBlock) => spreadOver(blocksOf(byBlock, arena)),
});

/** `numbers` count from the arena's first block. */
export function chosenBlocks(arena: Span, numbers: t.Variable): BlockView {
  const gather = (table: t.Tensor): t.Tensor =>
    t.gather(table, numbers, () => {
      throw new Error("an update has no gradient");
    });
  return {
    values: (variable) =>
      t.reshape(gather(t.reshape(variable, [arena.size / BLOCK_SIZE, BLOCK_SIZE])), [numbers.size * BLOCK_SIZE]),
    spread: (byBlock) => spreadOver(gather(blocksOf(byBlock, arena))),
  };
}
