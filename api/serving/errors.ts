/** A loaded model has too much waiting to take a call, or did not answer it in time. The same call may succeed later. */
export class BusyError extends Error {
  override readonly name = "BusyError";
}
