// What the errors of a cluster mean for a job.

import { DeviceLostError } from "../compute/index.js";
import { UsageError } from "../files/index.js";
import { PeerLostError, PreconditionError } from "../rpc/index.js";

/** Whether another generation of the job could go on from this error. */
export const isRecoverable = (error: Error): boolean =>
  error instanceof PeerLostError || error instanceof DeviceLostError;

/** A refusal is for the user to fix. Any other error is returned as it is. */
export const asUsageError = (error: Error): Error =>
  error instanceof PreconditionError ? new UsageError(error.message) : error;
