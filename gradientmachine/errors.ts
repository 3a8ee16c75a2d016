/** A model that cannot be built. `path` leads to the key of the job that is at fault. */
export class ModelError extends Error {
  override readonly name = "ModelError";

  constructor(
    readonly path: readonly (string | number)[],
    message: string,
    /** For a name that refers to nothing: what was written, and what could have been. */
    readonly unknown?: { readonly found: string; readonly choices: readonly string[] },
  ) {
    super(message);
  }
}

/** Reports a fault in one of the options of the part that is being built. */
export type Refuse = (option: string, message: string) => never;

export function refusing(...path: readonly (string | number)[]): Refuse {
  return (option, message) => {
    throw new ModelError([...path, option], message);
  };
}
