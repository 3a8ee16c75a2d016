// Passes values of any size and shape from one trainer of a group to another.

import { deserialize, serialize } from "node:v8";
import { ceilDiv } from "../compute/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { asBytes, joinArrays, piecesOf } from "../util/index.js";
import type { ProcessGroup } from "./process-group.js";

/** Sends to each of `ranks`. A group passes pieces of f32, so the value goes as its length and then as its bytes, padded. */
export async function sendObject(group: ProcessGroup, ranks: readonly number[], value: unknown): Promise<void> {
  if (ranks.length === 0) return;
  const bytes = serialize(value);
  const words = new Float32Array(ceilDiv(bytes.length, 4));
  asBytes(words).set(bytes);
  async function sendTo(rank: number): Promise<void> {
    await group.send(rank, new Float32Array(Float64Array.of(bytes.length).buffer));
    for (const { offset, size } of piecesOf({ offset: 0, size: words.length }, PIECE_SIZE))
      await group.send(rank, words.subarray(offset, offset + size));
  }
  await Promise.all(ranks.map(sendTo));
}

export async function receiveObject<T>(group: ProcessGroup, source: number): Promise<T> {
  const length = Buffer.from(asBytes(await group.recv(source, 2))).readDoubleLE();
  const pieces: Uint8Array[] = [];
  for (const { size } of piecesOf({ offset: 0, size: ceilDiv(length, 4) }, PIECE_SIZE))
    pieces.push(asBytes(await group.recv(source, size)));
  return deserialize(joinArrays(pieces).subarray(0, length)) as T;
}
