// Starts work before its result is wanted.

import { inBackground } from "../../util/index.js";

/**
 * Yields what `start` makes of each item, in order, with up to `lead()` later ones under way.
 * An error, whether of `items` or of the work, comes in its turn. However the loop ends, no work is left running.
 */
export async function* mapAhead<Item, Result>(
  items: AsyncIterable<Item> | Iterable<Item>,
  start: (item: Item) => Promise<Result> | Result,
  lead = (): number => 1,
): AsyncGenerator<Result> {
  async function* started(): AsyncGenerator<{ result: Promise<Result> }> {
    try {
      for await (const item of items) yield { result: inBackground(Promise.resolve(start(item))) };
    } catch (error) {
      yield { result: inBackground(Promise.reject(error as Error)) };
    }
  }
  const queue: Promise<Result>[] = [];
  try {
    for await (const { result } of started()) if (queue.push(result) > lead()) yield await queue.shift()!;
    while (queue.length > 0) yield await queue.shift()!;
  } finally {
    await Promise.allSettled(queue);
  }
}
