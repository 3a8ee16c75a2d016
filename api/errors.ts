// The errors that the API throws, besides plain ones.

// oxlint-disable-next-line no-restricted-imports -- Through its index, a program that only serves would load zod.
export { UsageError } from "../files/errors.js";

/** A loaded model has too much waiting to take a call, or did not answer it in time. The same call may succeed later. */
export class BusyError extends Error {
  override readonly name = "BusyError";
}
