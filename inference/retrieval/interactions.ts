// What a retrieval model needs of a log of users and items: how often each item occurs, a row that describes each, and
// which user has had which. Users and items are known by their `keyAt`.

import { concatRows, gatherInput, gatherRows, type Rows, type Sequences } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { cutTokensName, keyAt, keysInRow, type Network } from "../../gradientmachine/index.js";
import { plural } from "../../util/index.js";

/** The most that a Map holds. */
const MAX_KEYS = 2 ** 24 - 1;

function checkRoom(keys: ReadonlyMap<number, unknown>, noun: string): void {
  if (keys.size >= MAX_KEYS)
    throw new UsageError(`retrieval takes at most ${plural(MAX_KEYS, noun)}, and the data has more`);
}

export class ItemCounts {
  readonly #counts = new Map<number, number>();
  #total = 0;

  static async of(network: Network, pieces: AsyncIterable<Rows>): Promise<ItemCounts> {
    const counts = new ItemCounts(network);
    for await (const piece of pieces) counts.add(piece);
    return counts;
  }

  constructor(private readonly network: Network) {}

  add({ values, count }: Rows): void {
    const { item } = this.network.retrieval!;
    const ids = values[item];
    const end = "starts" in ids ? ids.starts[count] : count;
    for (let at = 0; at < end; at++) {
      const key = keyAt(this.network.inputs[item], ids, at);
      this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1);
      checkRoom(this.#counts, "item");
    }
    this.#total += end;
  }

  /** An item that never occurred counts as if it had once. */
  readonly shareOf = (item: number): number => (this.#counts.get(item) ?? 1) / this.#total;
}

/** The distinct items of some rows, each with the candidate tower's inputs from the first row or token that has it. */
export class Catalogue {
  /** Each item's number, in the order of `rows`. */
  readonly numbers = new Map<number, number>();
  readonly inputs: readonly string[];
  readonly #pieces: Rows[] = [];

  constructor(private readonly network: Network) {
    const { item, candidate } = network.retrieval!;
    this.inputs = [...new Set([item, ...network.featuresOf([candidate])])];
  }

  /** Returns the rows that brought a new item. In sequences, each token counts as a row. */
  add(piece: Rows): number[] {
    const { item, isSequential } = this.network.retrieval!;
    const own = {
      count: piece.count,
      values: Object.fromEntries(this.inputs.map((name) => [name, piece.values[name]])),
    };
    const rows = isSequential ? tokensAsRows(own, item) : own;
    const added: number[] = [];
    for (let row = 0; row < rows.count; row++) {
      const key = keyAt(this.network.inputs[item], rows.values[item], row);
      if (this.numbers.has(key)) continue;
      checkRoom(this.numbers, "item");
      this.numbers.set(key, this.numbers.size);
      added.push(row);
    }
    if (added.length > 0) this.#pieces.push(gatherRows(rows, Uint32Array.from(added)));
    return added;
  }

  get rows(): Rows {
    this.#pieces.push(concatRows(this.#pieces.splice(0)));
    return this.#pieces[0];
  }
}

/** Each token of the input `along` as a sequence of its own. A value that is one for its row is repeated. */
function tokensAsRows({ count, values }: Rows, along: string): Rows {
  const { starts } = values[along] as Sequences;
  const owners = new Uint32Array(starts[count]);
  for (let row = 0; row < count; row++) owners.fill(row, starts[row], starts[row + 1]);
  const singles = Uint32Array.from({ length: owners.length + 1 }, (_, token) => token);
  const inputs = Object.entries(values).map(([name, input]) =>
    "starts" in input && !input.isSparse
      ? ([name, { ...input, starts: singles }] as const)
      : ([name, gatherInput(input, count, owners)] as const),
  );
  return { count: owners.length, values: Object.fromEntries(inputs) };
}

/** The items that each user has had. */
export class SeenItems {
  readonly #byUser = new Map<number, number[]>();

  constructor(private readonly network: Network) {}

  add({ values, count }: Rows): void {
    const { inputs } = this.network;
    const { user, item, repeats } = this.network.retrieval!;
    for (let row = 0; user !== undefined && !repeats && row < count; row++) {
      const key = keyAt(inputs[user], values[user], row);
      const items = this.#byUser.get(key) ?? [];
      this.#byUser.set(key, items);
      checkRoom(this.#byUser, "user");
      for (const one of this.#history(values, item, row, false)) items.push(one);
    }
  }

  /** Whether any user has had one of the catalogue's items. */
  overlaps({ numbers }: Catalogue): boolean {
    return [...this.#byUser.values()].some((items) => items.some((item) => numbers.has(item)));
  }

  /** The items of a row's user, and of its own histories. With `hidesLast`, a sequence's last item is yet to come. */
  before(values: Rows["values"], row: number, hidesLast: boolean): number[] {
    const { inputs } = this.network;
    const { user, item, histories, repeats } = this.network.retrieval!;
    if (repeats) return [];
    const logged = user === undefined || !values[user] ? [] : this.#byUser.get(keyAt(inputs[user], values[user], row));
    return (logged ?? []).concat(
      ...histories.map((name) => this.#history(values, name, row, hidesLast && name === item)),
    );
  }

  /** An input's items in a row, with those that `maxLength` has cut. `hidesLast` ends them before the last that it keeps. */
  #history(values: Rows["values"], input: string, row: number, hidesLast: boolean): number[] {
    const [earlier, kept, later] = [cutTokensName(input, "start"), input, cutTokensName(input, "end")].map((name) =>
      values[name] ? keysInRow(this.network.inputs[input], values[name], row) : [],
    );
    return hidesLast ? earlier.concat(kept.slice(0, -1)) : earlier.concat(kept, later);
  }
}
