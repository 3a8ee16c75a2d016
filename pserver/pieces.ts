// How vectors and rows are cut into the pieces that fit a message.

import { BLOCK_SIZE } from "../optimizers/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { piecesOf, type Span } from "../util/index.js";

/** A span's pieces, cut on one grid so that every sender cuts alike. */
export function alignedPieces({ offset, size }: Span): Span[] {
  const pieces: Span[] = [];
  for (let start = offset; start < offset + size; start += pieces.at(-1)!.size)
    pieces.push({ offset: start, size: Math.min(offset + size - start, PIECE_SIZE - (start % PIECE_SIZE)) });
  return pieces;
}

/** Every `count`th piece of the grid, from number `index` on. */
export interface Fragment {
  readonly index: number;
  readonly count: number;
}

export const ALL_PIECES: Fragment = { index: 0, count: 1 };

export const isInFragment = (offset: number, { index, count }: Fragment): boolean =>
  Math.floor(offset / PIECE_SIZE) % count === index;

/** 1 for each block in the fragment. */
export const fragmentMask = (blocks: number, fragment: Fragment): Float32Array =>
  Float32Array.from({ length: blocks }, (_, block) => Number(isInFragment(block * BLOCK_SIZE, fragment)));

/** With its key and its score or count, a row takes up to four more words. */
export const rowsInPiece = (width: number): number => Math.floor(PIECE_SIZE / (width + 4));

/** Cuts a run of keys, of which the last are `recurring`. No piece has keys of both kinds, as those are read at different times. */
export function rowPieces({ offset, size }: Span, recurring: number, width: number): Span[] {
  const parts = [
    { offset, size: size - recurring },
    { offset: offset + size - recurring, size: recurring },
  ];
  return parts.flatMap((part) => [...piecesOf(part, rowsInPiece(width))]);
}

export const MAX_KEYS_IN_PULL = PIECE_SIZE / 2;
