// Checks the arguments that a program's own process must use or send. The model's process checks the rest.

import { resolve } from "node:path";
// oxlint-disable-next-line no-restricted-imports -- Through its index, the program would load zod.
import { refuseUrl } from "../../files/urls.js";
import { typeName } from "../../util/index.js";
import { UsageError } from "../errors.js";

/** The result is absolute, since the current folder may have changed by the time of a swap or a restart. */
export function resolvePath(argument: string, expected: string, path: unknown): string {
  if (typeof path === "string" && !path.includes("\0")) {
    refuseUrl(path);
    return resolve(path);
  }
  const found = typeof path === "string" ? JSON.stringify(path) : typeName(path);
  throw new UsageError(`${argument}: expected ${expected}, found ${found}`);
}

/** Returns a copy that can be sent to another process. */
export function copyOptions(caller: string, options: unknown, omitted?: string): object {
  if (typeName(options) !== "Object")
    throw new UsageError(`${caller}: expected an object of options, found ${typeName(options)}`);
  const copies = Object.entries(options as object)
    .filter(([key]) => key !== omitted)
    .map(([key, value]: [string, unknown]) => {
      try {
        return [key, structuredClone(value)] as const;
      } catch (error) {
        throw new UsageError(`${caller}: ${key}: expected plain data, but ${(error as Error).message}`);
      }
    });
  return Object.fromEntries(copies);
}
