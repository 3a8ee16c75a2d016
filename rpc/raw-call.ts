// gRPC's framing on an HTTP/2 stream. grpc-js copies a message three times and moves a third as many bytes a second;
// here a message is sent from its own memory, and received with one copy, into a buffer that is reused.

import { constants, type Http2Stream, type IncomingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import { unescape } from "node:querystring";
import { copyInto } from "../util/index.js";
import { countReceived } from "./garbage.js";
import { Code, type Status, StatusError } from "./status.js";
import { tlsFailure } from "./tls.js";

/** Tensors travel in pieces of 1 MiB, so this limits only the list of block norms: 4 Gi weights. */
export const MAX_MESSAGE_BYTES = 1 << 24;

/** A message's prefix: a flag for compression, and the length. */
const PREFIX_BYTES = 5;
/** Past this many unread bytes the stream pauses, and flow control holds the sender back. */
const BACKLOG_BYTES = 1 << 20;
/** Up to this size, copying parts together costs less than writing each. */
const SMALL_BYTES = 1 << 14;
const OK: Status = { code: Code.OK, details: "" };

/** Either side of one call, in raw messages. One `write` and one `read` may be under way at a time. */
export interface RawCall {
  /** Sends `parts` as one message, and resolves when their memory may be reused. A failure shows in `read`. */
  write(parts: readonly Uint8Array[]): Promise<void>;
  /** Only on a transport that `sendsInPlace`, whose writes resolve early: resolves when their memory may be reused. */
  flush?(): Promise<void>;
  /**
   * Returns the next message, or undefined after the last. It is valid until the next `read` or a `cancel`. It ends on a
   * multiple of 8 bytes, so a tensor that is its last field can be viewed in place.
   */
  read(): Promise<Uint8Array | undefined>;
  /** Ends this side's messages. A server gives its status. */
  end(status?: Status): void;
  /** Has no effect on a call that is over. */
  cancel(status?: Status): void;
}

export class Http2Call implements RawCall {
  readonly #chunks: Uint8Array[] = [];
  readonly #prefix = Buffer.alloc(PREFIX_BYTES);
  #backlog = 0;
  #buffer: Uint8Array = new Uint8Array();
  /** Set once the other side's messages have ended. */
  #finalStatus?: Status;
  #wakeReader?: () => void;
  #wakeWriter?: () => void;

  constructor(
    private readonly stream: Http2Stream,
    private readonly side: "client" | "server",
  ) {
    let status: Status | undefined;
    const lost = (details = "the connection closed"): Status => ({ code: Code.UNAVAILABLE, details });
    const onHeaders = (headers: IncomingHttpHeaders): void => void (status = parseStatus(headers));
    stream.on("response", onHeaders).on("trailers", onHeaders);
    stream.on("data", (chunk: Buffer) => {
      if (this.#finalStatus) return;
      this.#chunks.push(chunk);
      if ((this.#backlog += chunk.length) > BACKLOG_BYTES) stream.pause();
      this.#wakeReader?.();
    });
    stream.on("end", () => this.#finish(status ?? (side === "server" && !stream.aborted ? OK : lost())));
    stream.on("error", (error: Error) => {
      const cause = (error.cause ?? error) as Error;
      this.#finish(tlsFailure(cause) ?? lost(cause.message));
    });
    stream.on("close", () => {
      this.#finish(status?.code ? status : lost());
      this.#wakeWriter?.();
    });
  }

  write(parts: readonly Uint8Array[]): Promise<void> {
    const { stream } = this;
    if (!stream.writable) return Promise.resolve();
    const prefix = Buffer.alloc(PREFIX_BYTES);
    const length = parts.reduce((sum, part) => sum + part.length, 0);
    prefix.writeUInt32BE(length, 1);
    const writes = length <= SMALL_BYTES ? [Buffer.concat([prefix, ...parts])] : [prefix, ...parts];
    return new Promise((resolve) => {
      this.#wakeWriter = resolve;
      stream.cork();
      for (const [i, part] of writes.entries())
        stream.write(part, i === writes.length - 1 ? () => resolve() : undefined);
      stream.uncork();
    });
  }

  /** The message goes into the end of `buffer`, which must be aligned, if it fits. */
  async read(buffer = this.#buffer): Promise<Uint8Array | undefined> {
    if (!(await this.#fill(this.#prefix))) {
      // Node keeps a stream, and so this buffer, until a full collection.
      this.#buffer = new Uint8Array();
      return undefined;
    }
    const length = this.#prefix.readUInt32BE(1);
    if (this.#prefix[0] !== 0) throw new StatusError(Code.UNIMPLEMENTED, "a message is compressed");
    if (length > MAX_MESSAGE_BYTES)
      throw new StatusError(Code.RESOURCE_EXHAUSTED, `a message has ${length} bytes, past ${MAX_MESSAGE_BYTES}`);
    if (length > buffer.length) buffer = this.#buffer = Buffer.allocUnsafeSlow(Math.ceil(length / 64) * 64 + 64);
    const message = buffer.subarray(buffer.length - length);
    if (!(await this.#fill(message))) throw new StatusError(Code.INTERNAL, "a message is cut short");
    countReceived(length);
    return message;
  }

  end(status = OK): void {
    if (!this.stream.writable) return;
    if (this.side === "server") {
      // grpc-js reads the message with decodeURI, which would leave an escaped comma as it is.
      const trailers = { "grpc-status": status.code, "grpc-message": encodeURI(status.details.toWellFormed()) };
      this.stream.once("wantTrailers", () => (this.stream as ServerHttp2Stream).sendTrailers(trailers));
      // Whatever else the client sends is dropped, so that its writes end and it comes to read the status.
      this.#finish(status);
      this.stream.resume();
    }
    this.stream.end();
  }

  cancel(status: Status = { code: Code.CANCELLED, details: "the call was cancelled" }): void {
    this.#finish(status);
    this.#wakeWriter?.();
    // The caller may be running inside nghttp2's read, where a reset makes Node free a stream that is still in use.
    setImmediate(() => this.stream.close(constants.NGHTTP2_CANCEL));
  }

  #finish(status: Status): void {
    this.#finalStatus ??= status;
    this.#wakeReader?.();
  }

  /** Returns false if the other side ends with OK first. */
  async #fill(into: Uint8Array): Promise<boolean> {
    for (let at = 0; at < into.length;) {
      if (this.#chunks.length === 0) {
        if (this.#finalStatus?.code === Code.OK) return false;
        if (this.#finalStatus) throw new StatusError(this.#finalStatus.code, this.#finalStatus.details);
        this.stream.resume();
        await new Promise<void>((wake) => (this.#wakeReader = wake));
        continue;
      }
      const chunk = this.#chunks[0];
      const wanted = into.length - at;
      const part = chunk.length > wanted ? chunk.subarray(0, wanted) : this.#chunks.shift()!;
      if (part !== chunk) this.#chunks[0] = chunk.subarray(wanted);
      at = copyInto(into, part, at);
      this.#backlog -= part.length;
    }
    return true;
  }
}

function parseStatus({ "grpc-status": code, "grpc-message": text = "" }: IncomingHttpHeaders): Status | undefined {
  return code === undefined ? undefined : { code: Number(code), details: unescape(String(text)) };
}
