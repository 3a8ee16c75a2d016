// Reads a socket into the arrays that a parser asks for. The system writes a large one itself, so no copy is made of it.

import { connect, type OnReadOpts, Socket, type SocketConstructorOpts } from "node:net";
import { TLSSocket } from "node:tls";
import { copyInto } from "../../util/index.js";
import type { Address } from "../address.js";
import { connectTls } from "../tls.js";
import { countReceived } from "./garbage.js";

/** Yields the arrays to fill, and is resumed as soon as each is full. */
export type Parser<Result = void> = Generator<Uint8Array, Result, void>;

/** Smaller arrays are filled from here, many for one system call. Each read is handled before the next, so all sockets share it. */
const staging = new Uint8Array(1 << 16);
const MIN_DIRECT_BYTES = 1 << 15;
/** Takes the bytes that nobody wants. */
const discarded = new Uint8Array(1 << 16);

/**
 * Node takes a socket's next buffer only after the callbacks and microtasks that a read has led to, and not if one of those throws.
 * A program may survive that exception, but the socket must not: it would go on writing to the buffer before.
 */
let changingBuffer: Socket | undefined;
process.on("uncaughtExceptionMonitor", (cause) =>
  changingBuffer?.destroy(new Error(`an uncaught exception broke off a read: ${String(cause)}`)),
);

export class SocketReader {
  /** What is left to fill. It is undefined once the parser has returned. */
  #target?: Uint8Array;
  #socket?: Socket;
  /** Where the system writes next. */
  #buffer: Uint8Array = staging;

  readonly #onread: OnReadOpts = {
    buffer: () => this.#buffer,
    callback: (count, buffer) => {
      if (buffer === staging) this.#copy(staging.subarray(0, count));
      else this.#advance(count);
      this.#buffer = this.#target && this.#target.length >= MIN_DIRECT_BYTES ? this.#target : staging;
      changingBuffer = this.#buffer === buffer ? undefined : this.#socket;
      if (changingBuffer) setImmediate(() => (changingBuffer = undefined));
      return true;
    },
  };

  constructor(private readonly parser: Parser) {
    this.#target = parser.next().value ?? undefined;
  }

  connect(address: Address): Socket {
    const { host, port, credentials } = address;
    if (credentials?.tls) return this.#readChunks(connectTls(address));
    return (this.#socket = connect({ host, port, onread: this.#onread }));
  }

  /**
   * Returns the socket to use in place of one that a server has accepted. Node takes `onread` only for a new socket, so one
   * is made around the same handle.
   */
  adopt(accepted: Socket): Socket {
    if (accepted instanceof TLSSocket) return this.#readChunks(accepted).resume();
    const opening = accepted.read() as Buffer | null;
    const owner = accepted as Socket & { _handle: object | null };
    const options = { handle: owner._handle, onread: this.#onread };
    owner._handle = null;
    // This runs before the socket's first read, and after the caller has the socket.
    if (opening) process.nextTick(() => this.#copy(opening));
    return (this.#socket = new Socket(options as SocketConstructorOpts).on("close", () => accepted.destroy()));
  }

  /** TLS decrypts into buffers of its own. */
  #readChunks(socket: TLSSocket): Socket {
    return socket.on("data", (chunk: Buffer) => {
      this.#copy(chunk);
      countReceived(chunk.length);
    });
  }

  #copy(bytes: Uint8Array): void {
    for (let at = 0; this.#target && at < bytes.length;) {
      const count = copyInto(this.#target, bytes.subarray(at, at + this.#target.length));
      at += count;
      this.#advance(count);
    }
  }

  #advance(count: number): void {
    this.#target = this.#target!.subarray(count);
    while (this.#target?.length === 0) this.#target = this.parser.next().value ?? undefined;
  }
}

/** Reads `count` bytes, and drops them. */
export function* skip(count: number): Parser {
  for (; count > 0; count -= discarded.length) yield discarded.subarray(0, count);
}
