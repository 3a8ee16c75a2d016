// Typed calls to one server. Each has a deadline, and the first that fails makes all others fail with its cause.

import { type ParameterServerDefinition, type RequestHeader, services } from "../../proto/index.js";
import { errorFrom, formatAddress, openStream, runCall, unaryCall } from "../../rpc/index.js";
import type { Address, Method, Receiver, Stream, Transport } from "../../rpc/index.js";
import type { FailureSignal } from "../../util/index.js";

export type Name = keyof ParameterServerDefinition;
export type Request<N extends Name> = Parameters<ParameterServerDefinition[N]["requestSerialize"]>[0];
export type Reply<N extends Name> = ReturnType<ParameterServerDefinition[N]["responseDeserialize"]>;

export abstract class ServerCalls {
  /** The server, in errors. */
  readonly name: string;
  abstract readonly header: RequestHeader;
  abstract readonly timeoutSeconds: number;
  /** How many calls at once move the most bytes. */
  abstract readonly lanes: number;

  protected constructor(
    protected readonly address: Address,
    protected readonly shard: number,
    protected readonly failure: FailureSignal,
  ) {
    this.name = `pserver ${shard} at ${formatAddress(address)}`;
  }

  /** Makes a unary call, whose request gets the current header. */
  call<N extends Name>(name: N, request: Request<N>): Promise<Reply<N>> {
    const whole = { header: this.header, ...request };
    return this.#run(name, 0, (stream) => unaryCall(stream, this.deadlineSeconds(1), whole));
  }

  /**
   * Makes a streaming call for a transfer of about `bytes`, or for a lane of it, which may take as long as some number of
   * the job's `timeouts`. A request's shared memory must not change until it ends. A reply's bytes are valid until the receiver returns.
   */
  stream<N extends Name>(
    name: N,
    requests: Iterable<Request<N>> | AsyncIterable<Request<N>>,
    receiver: Receiver<Reply<N>> = () => {},
    { bytes = 0, timeouts = 1 } = {},
  ): Promise<void> {
    return this.#run(name, bytes, (stream) => runCall(stream, this.deadlineSeconds(timeouts), requests, receiver));
  }

  protected abstract deadlineSeconds(timeouts: number): number;
  /** Where a call for a transfer of about `bytes` goes. */
  protected abstract route(bytes: number): [Transport, Address];

  /** Accounts for a call's time. */
  protected timed<Result>(_name: Name, call: () => Promise<Result>): Promise<Result> {
    return call();
  }

  async #run<N extends Name, Result>(
    name: N,
    bytes: number,
    use: (stream: Stream<Request<N>, Reply<N>>) => Promise<Result>,
  ): Promise<Result> {
    const { failure } = this;
    if (failure.error) throw failure.error;
    const method = services().ParameterServer[name] as Method<Request<N>, Reply<N>>;
    const done = this.timed(name, () => use(openStream(...this.route(bytes), method)));
    return failure.guard(done.catch((error: unknown) => Promise.reject(failure.set(errorFrom(this.name, error)))));
  }
}
