/** A wrong job, flag or data file: something that the user can fix. The message names the place and the cause. */
export class UsageError extends Error {
  override readonly name: string = "UsageError";
}

/** The first `max` of `items`, for a message: "a, b and 3 more". */
export const formatList = (items: readonly string[], max = 20): string =>
  items.slice(0, max).join(", ") + (items.length > max ? ` and ${items.length - max} more` : "");
