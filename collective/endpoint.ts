// A rank's sockets, which its communicator shares with all that are split or shrunk from it. Lane 0 is on this thread,
// and each of the others on its own. With a lease, control streams have a thread too, which pings the other ranks.

import { range } from "../compute/index.js";
import { type Frame, type Route, type SentFrame, services, type Whereabouts } from "../proto/index.js";
import { Http2Carrier, open, PreconditionError, statusOf, Stream, ThreadCarrier } from "../rpc/index.js";
import type { Carrier, Credentials, Exchange, GateOptions } from "../rpc/index.js";
import { Deferred } from "../util/index.js";

export type FrameStream = Stream<SentFrame, Frame>;

export class Endpoint {
  readonly ports: number[] = [];
  /** 0 if it has none. */
  controlPort = 0;
  readonly #carriers: readonly Carrier[];
  readonly #control?: Carrier;
  readonly #method = services().Rank.Carry;
  /** By communicator, the streams that others have opened or are expected to. A closed one has nothing. */
  readonly #inboxes = new Map<string, Map<string, Deferred<FrameStream>> | undefined>();
  #users = 0;

  /** The same credentials serve for calling the other ranks. */
  static async listen(options: GateOptions, threads: number, token: string, leaseSeconds?: number): Promise<Endpoint> {
    const endpoint = new Endpoint(threads, token, options.credentials, leaseSeconds);
    try {
      const ports = endpoint.#carriers.map((carrier, lane) =>
        carrier.listen(options, (path, exchange) => void endpoint.#accept(path, exchange, lane)),
      );
      const control = endpoint.#control?.listen(options, (path, exchange) => void endpoint.#accept(path, exchange, 0));
      endpoint.ports.push(...(await Promise.all(ports)));
      endpoint.controlPort = (await control) ?? 0;
      return endpoint;
    } catch (error) {
      endpoint.close();
      throw error;
    }
  }

  private constructor(
    threads: number,
    private readonly token: string,
    private readonly credentials?: Credentials,
    leaseSeconds?: number,
  ) {
    if (leaseSeconds) this.#control = new ThreadCarrier({ leaseSeconds });
    this.#carriers = [new Http2Carrier(), ...range(threads).map(() => new ThreadCarrier())];
  }

  dial({ host, ports, controlPort }: Whereabouts, route: Route, lane: number): FrameStream {
    const control = route.channel === "control" && controlPort > 0 ? this.#control : undefined;
    const address = { host, port: control ? controlPort : ports[lane], credentials: this.credentials };
    const stream = open(control ?? this.#carriers[lane], address, this.#method);
    void stream.write({ route });
    return stream;
  }

  /** The stream that another rank dials, before or after this call. */
  answer(route: Route, lane: number): Promise<FrameStream> {
    return (this.#slotFor(route, lane) ?? new Deferred<FrameStream>()).promise;
  }

  /** The sockets stay open until every communicator that has retained them is released. */
  retain(): void {
    this.#users++;
  }

  release(communicator: string): void {
    for (const { promise } of this.#inboxes.get(communicator)?.values() ?? [])
      void promise.then(({ exchange }) => exchange.cancel());
    this.#inboxes.set(communicator, undefined);
    if (--this.#users === 0) this.close();
  }

  close(): void {
    for (const carrier of [...this.#carriers, this.#control]) carrier?.close();
  }

  #slotFor({ communicator, sender, channel }: Route, lane: number): Deferred<FrameStream> | undefined {
    if (!this.#inboxes.has(communicator)) this.#inboxes.set(communicator, new Map());
    const inbox = this.#inboxes.get(communicator);
    const key = `${sender} ${channel} ${lane}`;
    if (inbox?.has(key) === false) inbox.set(key, new Deferred());
    return inbox?.get(key);
  }

  async #accept(path: string, exchange: Exchange, lane: number): Promise<void> {
    const stream: FrameStream = new Stream(exchange, this.#method.responseSerialize, this.#method.requestDeserialize);
    try {
      const route = path === this.#method.path ? (await stream.read())?.route : undefined;
      const slot = route?.communicator.split("/")[0] === this.token ? this.#slotFor(route, lane) : undefined;
      if (!slot) throw new PreconditionError("the call is for no open communicator of this rank");
      slot.resolve(stream);
    } catch (error) {
      exchange.end(statusOf(error));
    }
  }
}
