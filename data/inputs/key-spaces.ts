// A key space is a set of ids, such as the users or the items, whose keys a hash table keeps apart from all others. Each
// has a name, by default its column's, and a number that it keeps for the life of the table's rows.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { describe } from "../cells/cell.js";
import type { SavedColumns } from "../cells/columns.js";
import { foldName } from "../formats/format.js";
import type { DataSpec, InputUses } from "../spec.js";
import type { Encoding } from "./index.js";
import type { KeyEncoding } from "./keys.js";

export const keySpaceField = z
  .union([z.string().min(1), z.array(z.string().min(1)).min(1)])
  .optional()
  .describe("The ids' namespace: one name, or one for each column. By default, each column's own name.");

/** The name of the one space of an input with `sharedKeys`. */
export const SHARED_SPACE = "*";

interface KeyedInput {
  readonly name: string;
  readonly options: { readonly sharedKeys?: boolean; readonly keySpace?: string | readonly string[] };
  readonly placement: SavedColumns;
  /** The input's spaces in the earlier model, if the job starts from one. */
  readonly pretrained?: Spaces;
}

type Spaces = Pick<KeyEncoding, "spaces" | "spaceNames">;

/** The key spaces of a plain embedding, in which all columns share one. */
const plainEmbeddingSpaces = (placement?: SavedColumns): Spaces => ({
  spaces: [0],
  spaceNames: [SHARED_SPACE, ...(placement?.columns ?? [])].map((column) => [foldName(String(column)), 0]),
});

const declaresSpace = ({ options }: KeyedInput): boolean =>
  options.sharedKeys === true || options.keySpace !== undefined;

/** The name of each column's key space. */
function spaceNamesOf({ name, options: { sharedKeys, keySpace }, placement }: KeyedInput): string[] {
  const { columns } = placement;
  if (Array.isArray(keySpace) && keySpace.length !== columns.length) {
    const expected = `a name for each of the ${columns.length} columns, or one for all`;
    throw new UsageError(`inputs.${name}.keySpace: expected ${expected}, found ${keySpace.length}`);
  }
  const common = sharedKeys ? SHARED_SPACE : keySpace;
  return columns.map((column, at) => foldName(typeof common === "string" ? common : (common?.[at] ?? String(column))));
}

/** Inputs that share a hash table, directly or through others, have their key spaces numbered together. */
export function withKeySpaces(encoding: Encoding, { inputs }: DataSpec, { tables, pretrained }: InputUses): Encoding {
  const keyed = Object.entries(encoding).flatMap(([name, one]): KeyedInput[] => {
    const options = inputs[name];
    const before = pretrained?.[name]?.encoding;
    if (one.type !== "ids" || !one.keys || options.type !== "ids") return [];
    const spaces = before?.type === "ids" ? (before.keys ?? plainEmbeddingSpaces(before.placement)) : undefined;
    return [{ name, options, placement: one.placement!, pretrained: spaces }];
  });
  let groups = keyed.map((input) => [input]);
  for (const readers of tables) {
    const sharing = groups.filter((group) => group.some(({ name }) => readers.includes(name)));
    const joined = keyed.filter((input) => sharing.flat().includes(input));
    if (joined.length > 0) groups = [...groups.filter((group) => !sharing.includes(group)), joined];
  }
  const numbered = { ...encoding };
  for (const group of groups) {
    for (const [i, spaces] of assignKeySpaces(group).entries()) {
      const one = encoding[group[i].name];
      if (one.type === "ids") numbered[group[i].name] = { ...one, keys: { ...one.keys!, ...spaces } };
    }
  }
  return numbered;
}

/** Numbers the key spaces of `inputs` that share hash tables. */
function assignKeySpaces(inputs: readonly KeyedInput[]): Spaces[] {
  const names = inputs.map(spaceNamesOf);
  // Inputs that have one space each, and no `keySpace`, are taken to share their ids as well as their table.
  const isOneSpace = inputs.every((input, i) => new Set(names[i]).size === 1 && input.options.keySpace === undefined);
  if (!isOneSpace) checkSharing(inputs, names);

  const numbers = new Map(inputs.flatMap(({ pretrained }) => pretrained?.spaceNames ?? []));
  for (const [i, { pretrained }] of inputs.entries()) {
    // Columns that all have new names, and are as many as before, have been renamed.
    const fits = pretrained && [1, names[i].length].includes(pretrained.spaces.length);
    if (
      fits &&
      !names[i].some((name) => numbers.has(name)) &&
      new Set(names[i]).size === new Set(pretrained.spaces).size
    )
      names[i].forEach((name, at) => numbers.set(name, pretrained.spaces[at] ?? pretrained.spaces[0]));
  }
  let next = [...numbers.values()].reduce((max, number) => Math.max(max, number + 1), 0);
  const first = names.flat().find((name) => numbers.has(name)) ?? names[0][0];
  for (const name of [first, ...names.flat()])
    if (!numbers.has(name)) numbers.set(name, isOneSpace && name !== first ? numbers.get(first)! : next++);
  return names.map((own) => ({ spaces: own.map((name) => numbers.get(name)!), spaceNames: [...numbers] }));
}

/** Refuses two inputs whose key spaces have unmatched names: only the job can say if their ids are the same. */
function checkSharing(inputs: readonly KeyedInput[], names: readonly string[][]): void {
  const unmatched = inputs
    .map((input, i) => ({
      input,
      own: names[i].filter((name) => names.every((all, j) => j === i || !all.includes(name))),
    }))
    .filter(({ own }) => own.length > 0);
  const undeclared = unmatched.findLast(({ input }) => !declaresSpace(input));
  if (unmatched.length < 2 || !undeclared) return;
  const others = unmatched.filter((one) => one !== undeclared);
  const theirs = others.flatMap(({ own }) => own.map(describe)).join(" or ");
  throw new UsageError(
    `inputs.${undeclared.input.name}: it shares a hash table with ${others.map(({ input }) => input.name).join(" and ")}, ` +
      `and the ids in its column ${describe(undeclared.own[0])} may be those of ${theirs}. Say which by giving it that ` +
      "name as its `keySpace`, or give all these inputs a `keySpace` to keep their ids apart",
  );
}
