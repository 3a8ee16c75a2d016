/** A wrong job, flag or data file: something that the user can fix. The message names the place and the cause. */
export class UsageError extends Error {
  override readonly name: string = "UsageError";
}
