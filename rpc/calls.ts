// Calls of a .proto service, in typed messages, over any transport.

import type { MethodDefinition } from "@grpc/proto-loader";
import { asBytes, Deferred } from "../util/index.js";
import type { Address } from "./address.js";
import { keepMessage } from "./message-pool.js";
import { type Offload, onThisThread, type RawCall } from "./raw-call.js";
import { Code, PreconditionError, StatusError } from "./status.js";
import type { Transport } from "./transport.js";

/** One side of a call. A message's bytes are valid until the next `read`. */
interface Messages<Sent, Received> extends Replies<Sent> {
  read(): Promise<Received | undefined>;
}

/** What a handler needs of its call once it has the request. */
export interface Replies<Reply> {
  /** Resolves when the message's memory may be reused. Writes may overlap, and keep their order. */
  write(message: Reply): Promise<void>;
  readonly offload: Offload;
}

export type Method<Request = unknown, Reply = unknown> = Pick<
  MethodDefinition<Request, never, never, Reply>,
  "path" | "requestSerialize" | "responseDeserialize"
>;

/** A handler that returns ends its call with OK, and one that throws with the error's status. */
export type Handler<Request, Reply> = (call: Messages<Reply, Request>) => Promise<void>;

export type Handlers<Service> = {
  readonly [Name in keyof Service]: Service[Name] extends {
    requestDeserialize(bytes: Buffer): infer Request;
    responseSerialize(reply: infer Reply): Buffer;
  }
    ? Handler<Request, Reply>
    : never;
};

/** A message's large arrays are always `bytes` of these names and numbers. Fields may come in any order, so they go last, uncopied. */
const ARRAY_FIELDS = { keys: 13, counts: 14, values: 15 };
const LENGTH_DELIMITED = 2;

function serializeParts<Message>(message: Message, serialize: (message: Message) => Buffer): Uint8Array[] {
  const rest = { ...message } as Record<string, unknown>;
  const arrays = Object.entries(ARRAY_FIELDS).flatMap(([name, number]) => {
    const bytes = rest[name];
    if (!(bytes instanceof Uint8Array)) return [];
    rest[name] = undefined;
    const field = [(number << 3) | LENGTH_DELIMITED];
    let { length } = bytes;
    for (; length > 127; length >>>= 7) field.push((length & 127) | 128);
    return [Uint8Array.of(...field, length), bytes];
  });
  return [serialize(rest as Message), ...arrays];
}

export class Stream<Sent, Received> {
  readonly offload: Offload;

  constructor(
    readonly rawCall: RawCall,
    private readonly serialize: (message: Sent) => Buffer,
    private readonly deserialize: (bytes: Buffer) => Received,
  ) {
    this.offload = rawCall.offload ?? onThisThread;
  }

  write(message: Sent): Promise<void> {
    return this.rawCall.write(serializeParts(message, this.serialize));
  }

  /** With `copies`, the message's bytes stay valid for ever. */
  async read({ copies = false } = {}): Promise<Received | undefined> {
    const bytes = await this.rawCall.read();
    try {
      return bytes && this.deserialize(asBytes(copies ? keepMessage(bytes) : bytes));
    } catch (error) {
      throw new PreconditionError(`a message is malformed: ${(error as Error).message}`);
    }
  }
}

export function openStream<Request, Reply>(
  transport: Transport,
  address: Address,
  { path, requestSerialize, responseDeserialize }: Method<Request, Reply>,
): Stream<Request, Reply> {
  return new Stream(transport.call(address, path), requestSerialize, responseDeserialize);
}

/** Runs `exchange` for at most `seconds`, and then cancels its call. */
function withDeadline<T>(rawCall: RawCall, seconds: number, exchange: () => Promise<T>): Promise<T> {
  const result = new Deferred<T>();
  // The timer must not keep the process alive, since a call's requests never end if its step has failed.
  const timer = setTimeout(() => result.reject(new StatusError(Code.DEADLINE_EXCEEDED, "")), seconds * 1000).unref();
  exchange().then(result.resolve, result.reject);
  return result.promise.finally(() => {
    clearTimeout(timer);
    rawCall.cancel();
  });
}

/** Gets each reply. If it is a promise, the replies wait for it, and flow control holds the server back. */
export type Receiver<Reply> = ((reply: Reply) => void) | Promise<(reply: Reply) => void>;

/** Makes a whole call within `seconds`: sends all of `requests`, and then gives the replies to `receiver`. */
export function runCall<Request, Reply>(
  stream: Stream<Request, Reply>,
  seconds: number,
  requests: Iterable<Request> | AsyncIterable<Request>,
  receiver: Receiver<Reply>,
): Promise<void> {
  const send = async (): Promise<void> => {
    for await (const request of requests) await stream.write(request);
    stream.rawCall.end();
  };
  return withDeadline(stream.rawCall, seconds, async () => {
    const [receive] = await Promise.all([receiver, send()]);
    for (let reply; (reply = await stream.read());) receive(reply);
  });
}

/** Makes a call of one request and one reply, whose bytes stay valid. */
export function unaryCall<Request, Reply>(
  stream: Stream<Request, Reply>,
  seconds: number,
  request: Request,
): Promise<Reply> {
  return withDeadline(stream.rawCall, seconds, async () => {
    void stream.write(request);
    stream.rawCall.end();
    const reply = await stream.read({ copies: true });
    // This waits for the status.
    await stream.read();
    return reply!;
  });
}

export async function readRequest<Request>(call: Messages<never, Request>): Promise<Request> {
  const request = await call.read();
  if (!request) throw new PreconditionError("the call has no request");
  return request;
}

export function unary<Request, Reply>(answer: (request: Request) => Promise<Reply>): Handler<Request, Reply> {
  return async (call) => call.write(await answer(await readRequest(call)));
}
