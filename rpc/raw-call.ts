// A gRPC call in raw messages, whichever transport carries it.

import { runVectorTask, type VectorTask } from "../util/index.js";
import type { Status } from "./status.js";

/** Tensors travel in pieces of 1 MiB, so this limits only the list of block norms: 4 Gi weights. */
export const MAX_MESSAGE_BYTES = 1 << 24;

/** Copies, adds or converts a call's tensor, on the thread that carries the call if that repays it. */
export type Offload = (task: VectorTask) => Promise<void>;

export const onThisThread: Offload = async (task) => runVectorTask(task);

/** Either side of one call, in raw messages. Writes may overlap, and keep their order. One `read` may be under way at a time. */
export interface RawCall {
  /** Sends `parts` as one message, and resolves when their memory may be reused. A failure shows in `read`. */
  write(parts: readonly Uint8Array[]): Promise<void>;
  /** Only on a transport that `writesAhead`, whose writes resolve early: resolves when their memory may be reused. */
  flush?(): Promise<void>;
  /**
   * Returns the next message, or undefined after the last. It is valid until the next `read`, a `cancel` or a server's `end`.
   * It ends on a multiple of 8 bytes, so a tensor that is its last field can be viewed in place.
   */
  read(): Promise<Uint8Array | undefined>;
  /** Only on a transport that has a thread of its own. */
  readonly offload?: Offload;
  /** Ends this side's messages. A server gives its status. */
  end(status?: Status): void;
  /** Has no effect on a call that is over. A write that the socket has taken still ends in its own time. */
  cancel(): void;
}
