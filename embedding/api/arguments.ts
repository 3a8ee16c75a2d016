// Run-time type checks, since a caller may be plain JavaScript.

import { UsageError } from "../../files/index.js";
import { typeName } from "../../util/index.js";

export function checkType(name: string, value: unknown, type: string): void {
  if (typeName(value) !== type) throw new UsageError(`${name}: expected a ${type}, found ${typeName(value)}`);
}

export function checkArray(name: string, array: ArrayLike<unknown>, type: string, keyCount?: number, each = 1): void {
  checkType(name, array, type);
  if (keyCount !== undefined && array.length !== keyCount * each)
    throw new UsageError(`${name}: expected ${each} for each of ${keyCount} keys, found ${array.length} in all`);
}
