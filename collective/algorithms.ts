// The collectives, on bytes. Each result is reduced in one order, so all ranks get the same bits.

import { ceilDiv, range } from "../compute/index.js";
import { ArrayPool, asBytes, copyInto, evenShare, subarrayOf } from "../util/index.js";
import type { Combine } from "./elements.js";
import { FRAME_BYTES, type Peers } from "./peer-mesh.js";

/** A tree passes data on in segments of this size, so that its levels work at once. */
export const SEGMENT_BYTES = 4 * FRAME_BYTES;

/** Returns block `index` of `count`, whose sizes differ by at most one element of `width` bytes. */
function blockOf(bytes: Uint8Array, index: number, count: number, width = 1): Uint8Array {
  return subarrayOf(bytes, width, evenShare({ offset: 0, size: bytes.length / width }, index, count));
}

export function copy(from: Uint8Array, to: Uint8Array): void {
  if (from.buffer !== to.buffer || from.byteOffset !== to.byteOffset) to.set(from);
}

/** The list starts at the next rank, so that not all ranks send to the same one first. */
export const otherRanks = ({ rank, size }: Peers): number[] => range(size - 1).map((i) => (rank + 1 + i) % size);

/** Past this, reducing all of the data on both ranks costs more than a second hop. */
const MAX_PAIR_BYTES = 1 << 18;
const pool = new ArrayPool();

/** Two ranks swap all their data, which is as many bytes as a ring moves, in one hop. Both reduce in rank order. */
function pairAllReduce(peers: Peers, data: Uint8Array, combine: Combine): Promise<void> {
  const peer = 1 - peers.rank;
  return pool.lend(Uint32Array, ceilDiv(data.length, 4), async (words) => {
    const own = asBytes(words).subarray(0, data.length);
    copyInto(own, data);
    const received = peers.receiveFrames(peer, data.length, (frame, at) => {
      const part = data.subarray(at, at + frame.length);
      if (peer === 0) copyInto(part, frame);
      combine(part, peer === 0 ? own.subarray(at, at + frame.length) : frame);
    });
    await Promise.all([peers.send(peer, own), received]);
  });
}

/** Each block goes once round the ring to be summed, and once more to be copied. */
export async function ringAllReduce(peers: Peers, data: Uint8Array, width: number, combine: Combine): Promise<void> {
  const { rank, size } = peers;
  if (size === 2 && data.length <= MAX_PAIR_BYTES) return pairAllReduce(peers, data, combine);
  const block = (step: number): Uint8Array => blockOf(data, (rank + 2 * size - step) % size, size, width);
  for (const step of range(2 * (size - 1))) {
    await Promise.all([
      peers.send((rank + 1) % size, block(step)),
      peers.receive((rank + size - 1) % size, block(step + 1), step < size - 1 ? combine : undefined),
    ]);
  }
}

/** A `fanOut` of 1 makes a chain. */
export interface Tree {
  readonly root: number;
  readonly fanOut: number;
}

function treeNeighbours({ root, fanOut }: Tree, { rank, size }: Peers): { parent?: number; children: number[] } {
  const node = (rank - root + size) % size;
  const children = range(fanOut).map((i) => node * fanOut + 1 + i);
  return {
    parent: node > 0 ? (Math.floor((node - 1) / fanOut) + root) % size : undefined,
    children: children.filter((child) => child < size).map((child) => (child + root) % size),
  };
}

const segmentsOf = (data: Uint8Array): Uint8Array[] =>
  range(ceilDiv(data.length, SEGMENT_BYTES)).map((i) => data.subarray(i * SEGMENT_BYTES, (i + 1) * SEGMENT_BYTES));

/** Leaves the result in the root's `data`, and partial ones in the others'. */
export async function treeReduce(peers: Peers, tree: Tree, data: Uint8Array, combine: Combine): Promise<void> {
  const { parent, children } = treeNeighbours(tree, peers);
  const sent: Promise<unknown>[] = [];
  for (const segment of segmentsOf(data)) {
    for (const child of children) await peers.receive(child, segment, combine);
    if (parent !== undefined) sent.push(peers.send(parent, segment));
  }
  await Promise.all(sent);
}

export async function treeBroadcast(peers: Peers, tree: Tree, data: Uint8Array): Promise<void> {
  const { parent, children } = treeNeighbours(tree, peers);
  const sent: Promise<unknown>[] = [];
  for (const segment of segmentsOf(data)) {
    if (parent !== undefined) await peers.receive(parent, segment);
    sent.push(...children.map((child) => peers.send(child, segment)));
  }
  await Promise.all(sent);
}

type Blocks = (peer: number) => Uint8Array | undefined;

/** Splits `bytes`, if there are any, into a block for each rank. */
export function blocksOf(bytes: Uint8Array | undefined, ranks: number): Blocks {
  return (peer) => bytes && blockOf(bytes, peer, ranks);
}

/** An all-to-all in which blocks may differ in size, or be absent. All transfers run at once. */
export function exchange(peers: Peers, outgoing: Blocks, incoming: Blocks): Promise<unknown> {
  const own = outgoing(peers.rank);
  const target = incoming(peers.rank);
  if (own && target) copy(own, target);
  const none = new Uint8Array();
  return Promise.all(
    otherRanks(peers).flatMap((peer) => [
      peers.send(peer, outgoing(peer) ?? none),
      peers.receive(peer, incoming(peer) ?? none),
    ]),
  );
}

/** Returns all ranks' numbers, in rank order. Each rank must give as many. */
export async function allGatherNumbers(peers: Peers, own: readonly number[]): Promise<Float64Array> {
  const bytes = asBytes(Float64Array.from(own));
  const all = new Float64Array(peers.size * own.length);
  await exchange(peers, () => bytes, blocksOf(asBytes(all), peers.size));
  return all;
}

/** Reduces in rank order. `output` may be this rank's own block of `input`. */
export async function reduceScatter(
  peers: Peers,
  input: Uint8Array,
  output: Uint8Array,
  combine: Combine,
): Promise<void> {
  const { rank, size } = peers;
  const sent = otherRanks(peers).map((peer) => peers.send(peer, blockOf(input, peer, size)));
  const block = blockOf(input, rank, size);
  const own = rank > 0 && block.buffer === output.buffer ? new Uint8Array(block) : block;
  for (const peer of range(size)) {
    if (peer !== rank) await peers.receive(peer, output, peer > 0 ? combine : undefined);
    else if (peer > 0) combine(output, own);
    else copy(own, output);
  }
  await Promise.all(sent);
}
