// Reads a file of feature names: one on each line, or XGBoost's feature map.

import { UsageError } from "../../files/index.js";
import { copyText, describe } from "../cells/cell.js";
import { readLines } from "../io/lines.js";
import { checkExist } from "../io/paths.js";
import { limits } from "../limits.js";

/** A feature's number, its name, and whether it is an indicator, a quantity, a whole number or a category. */
const mapLine = /^(\d+)\s+(.+?)\s+(?:i|q|int|float|c)$/;
/** A line of a feature map that has a title or another delimiter. */
const tableLine = /\t|^\d+[ ,;].+[ ,;](?:i|q|int|float|c)$/;

export async function readFeatureNames(path: string, encoding?: string): Promise<string[]> {
  checkExist([path]);
  const lineOf = new Map<string, number>();
  let isMap: boolean | undefined;
  for await (const block of readLines(path, encoding)) {
    for (const { text, line } of block) {
      const refuse = (cause: string): UsageError => new UsageError(`${path}, line ${line}: ${cause}`);
      const match = mapLine.exec(text);
      isMap ??= match !== null;
      if (isMap && Number(match?.[1]) !== lineOf.size)
        throw refuse(`expected the number ${lineOf.size}, a name and a type, found ${describe(text)}`);
      if (!isMap && tableLine.test(text))
        throw refuse(`expected one name, found ${describe(text)}; a feature map has no title, and tabs between cells`);
      const name = isMap ? match![2] : text;
      if (lineOf.has(name)) throw refuse(`the name ${describe(name)} is on line ${lineOf.get(name)} too`);
      if (lineOf.size === limits.featureNames) throw refuse(`expected at most ${limits.featureNames} names`);
      lineOf.set(copyText(name), line);
    }
  }
  if (lineOf.size === 0) throw new UsageError(`${path}: expected the names of features, found none`);
  return [...lineOf.keys()];
}
