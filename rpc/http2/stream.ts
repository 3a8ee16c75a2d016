// One HTTP/2 stream: its two directions, and their flow control.

import type { Http2Connection } from "./connection.js";
import { encodeWord, ErrorCode, Flag, FrameType } from "./frames.js";
import type { Headers } from "./headers.js";
import type { Parser } from "./socket-reader.js";

/** What a peer may send ahead on a stream. HTTP/2's default of 64 KiB would idle any fast link. */
export const WINDOW_BYTES = 1 << 22;

export interface StreamHandler {
  onHeaders(headers: Headers): void;
  /** Reads the next `count` bytes of the stream's data. */
  readData(count: number): Parser;
  /** The peer has sent all that it will. */
  onEnd(): void;
  /** The stream is over: in order, by a reset, or with its connection, which may have failed with `error`. */
  onClose(error?: Error): void;
}

interface Write {
  /** What is yet to be put in frames. */
  readonly parts: Uint8Array[];
  readonly resolve: () => void;
}

export class Http2Stream {
  handler!: StreamHandler;
  /** The bytes that the peer lets this side send. */
  sendWindow: number;
  /** The bytes that have come since the peer's window was last opened. */
  #received = 0;
  /** The writes that wait for a window. */
  readonly #blocked: Write[] = [];
  /** Set by `end`. */
  #ending?: { trailers?: Buffer };
  #hasEnded = false;
  #hasPeerEnded = false;
  #isClosed = false;

  constructor(
    private readonly connection: Http2Connection,
    readonly id: number,
  ) {
    this.sendWindow = connection.peer.windowBytes;
  }

  sendHeaders(block: Buffer): void {
    if (!this.#isClosed) this.connection.sendHeaders(this.id, block);
  }

  /** Resolves when the system has the bytes, or they will never be needed. None of the parts may be empty. */
  write(parts: Uint8Array[]): Promise<void> {
    if (this.#isClosed || this.#ending) return Promise.resolve();
    return new Promise((resolve) => {
      this.#blocked.push({ parts, resolve });
      this.flush();
    });
  }

  /** Ends this side, after its writes. A server gives its trailers. */
  end(trailers?: Buffer): void {
    this.#ending ??= { trailers };
    this.flush();
  }

  /** Sends what the windows allow. */
  flush(): void {
    const { connection, id } = this;
    while (this.#blocked.length > 0) {
      const room = Math.min(this.sendWindow, connection.sendWindow, connection.peer.frameBytes);
      if (room <= 0) return;
      const [write] = this.#blocked;
      const { taken, length } = takeBytes(write.parts, room);
      const isWhole = write.parts.length === 0;
      if (isWhole) this.#blocked.shift();
      this.sendWindow -= length;
      connection.sendData(id, taken, length, isWhole ? write.resolve : undefined);
    }
    if (!this.#ending || this.#hasEnded || this.#isClosed) return;
    this.#hasEnded = true;
    const { trailers } = this.#ending;
    if (!trailers) return connection.send(FrameType.DATA, Flag.END_STREAM, id);
    connection.sendHeaders(id, trailers, Flag.END_STREAM);
    if (!this.#hasPeerEnded) connection.send(FrameType.RST_STREAM, 0, id, encodeWord(ErrorCode.NO_ERROR));
    this.close();
  }

  /** Lets the peer send as much again as has come. */
  openWindow(): void {
    if (this.#received < WINDOW_BYTES / 4 || this.#isClosed || this.#hasPeerEnded) return;
    this.connection.send(FrameType.WINDOW_UPDATE, 0, this.id, encodeWord(this.#received));
    this.#received = 0;
  }

  reset(): void {
    if (!this.#isClosed) this.connection.send(FrameType.RST_STREAM, 0, this.id, encodeWord(ErrorCode.CANCEL));
    this.close();
  }

  /** Counts a DATA frame's bytes against the window. */
  onData(length: number): void {
    if ((this.#received += length) > WINDOW_BYTES) throw new Error("a stream has more data than its window");
  }

  /** A call is over once its server has ended it. */
  onPeerEnd(): void {
    this.#hasPeerEnded = true;
    this.handler.onEnd();
    if (this.connection.isServer) return;
    // Servers limit the rate of resets, so one is sent only to cut a message short.
    if (this.#blocked.length > 0) return this.reset();
    this.end();
    this.close();
  }

  /** Forgets the stream, and tells the peer nothing. */
  close(error?: Error): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.connection.forget(this.id);
    for (const write of this.#blocked.splice(0)) write.resolve();
    this.handler.onClose(error);
  }
}

/** Removes up to `maxBytes` from the start of `parts`. */
function takeBytes(parts: Uint8Array[], maxBytes: number): { taken: Uint8Array[]; length: number } {
  const taken: Uint8Array[] = [];
  let length = 0;
  while (parts.length > 0 && length < maxBytes) {
    const part = parts[0].subarray(0, maxBytes - length);
    if (part.length === parts[0].length) parts.shift();
    else parts[0] = parts[0].subarray(part.length);
    taken.push(part);
    length += part.length;
  }
  return { taken, length };
}
