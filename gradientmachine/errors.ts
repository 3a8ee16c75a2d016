// The errors of a model that cannot be built, each with the key of the job that is at fault.

import type { z } from "zod";

export type Path = readonly (string | number)[];

export class ModelError extends Error {
  override readonly name = "ModelError";

  constructor(
    readonly path: Path,
    message: string,
    /** For a name that refers to nothing: what was written, and what could have been. */
    readonly unknown?: { readonly found: string; readonly choices: readonly string[] },
  ) {
    super(message);
  }
}

/** A block whose layers fail their schema once its arguments are filled in. */
export class BlockSchemaError extends ModelError {
  constructor(
    path: Path,
    readonly schema: z.ZodType,
    readonly value: unknown,
    error: z.ZodError,
  ) {
    super(path, error.issues[0].message);
  }
}

/** Returns `found` if it is one of `choices`, and otherwise throws. `kind` describes the choices. */
export function expectOneOf(path: Path, found: string, choices: readonly string[], kind: string): string {
  if (choices.includes(found)) return found;
  const listed = choices.length <= 20 ? ` (${choices.join(", ") || "there is none"})` : "";
  throw new ModelError(path, `expected ${kind}${listed}, found "${found}"`, { found, choices });
}

/** Reports a fault in one of the options of the part that is being built. */
export type Refuse = (option: string, message: string) => never;

export function refuseAt(...path: Path): Refuse {
  return (option, message) => {
    throw new ModelError([...path, option], message);
  };
}
