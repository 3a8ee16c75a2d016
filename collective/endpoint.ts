// A rank's sockets, which its communicator shares with all that are split or shrunk from it. Lane 0 is on this thread,
// and each of the others on its own. The last is for control streams.

import { range } from "../compute/index.js";
import { type Frame, type Route, type SentFrame, services, type Whereabouts } from "../proto/index.js";
import { type Carrier, Deferred, type Exchange, Http2Carrier, open, Refusal, statusOf } from "../rpc/index.js";
import { type Credentials, type GateOptions, Stream, ThreadCarrier } from "../rpc/index.js";

export type FrameStream = Stream<SentFrame, Frame>;

export const CONTROL_LANE = -1;

export class Endpoint {
  readonly ports: number[] = [];
  readonly #carriers: readonly Carrier[];
  readonly #method = services().Rank.Carry;
  /** By communicator, the streams that others have opened or are expected to. A closed one has nothing. */
  readonly #inboxes = new Map<string, Map<string, Deferred<FrameStream>> | undefined>();
  #users = 0;

  /** The same credentials serve for calling the other ranks. With a lease, the control lane pings them from a thread. */
  static async listen(options: GateOptions, threads: number, token: string, leaseSeconds?: number): Promise<Endpoint> {
    const endpoint = new Endpoint(threads, token, options.credentials, leaseSeconds);
    try {
      const ports = endpoint.#carriers.map((carrier, at) => {
        const lane = at > threads ? CONTROL_LANE : at;
        return carrier.listen(options, (path, exchange) => void endpoint.#accept(path, exchange, lane));
      });
      endpoint.ports.push(...(await Promise.all(ports)));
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
    const control = leaseSeconds ? new ThreadCarrier({ leaseSeconds }) : new Http2Carrier();
    this.#carriers = [new Http2Carrier(), ...range(threads).map(() => new ThreadCarrier()), control];
  }

  dial({ host, ports }: Whereabouts, route: Route, lane: number): FrameStream {
    const stream = open(
      this.#carriers.at(lane)!,
      { host, port: ports.at(lane)!, credentials: this.credentials },
      this.#method,
    );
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
    for (const carrier of this.#carriers) carrier.close();
  }

  #slotFor({ communicator, sender, channel }: Route, lane: number): Deferred<FrameStream> | undefined {
    if (!this.#inboxes.has(communicator)) this.#inboxes.set(communicator, new Map());
    const [inbox, key] = [this.#inboxes.get(communicator), `${sender} ${channel} ${lane}`];
    if (inbox?.has(key) === false) inbox.set(key, new Deferred());
    return inbox?.get(key);
  }

  async #accept(path: string, exchange: Exchange, lane: number): Promise<void> {
    const stream: FrameStream = new Stream(exchange, this.#method.responseSerialize, this.#method.requestDeserialize);
    try {
      const route = path === this.#method.path ? (await stream.read())?.route : undefined;
      const slot = route?.communicator.split("/")[0] === this.token ? this.#slotFor(route, lane) : undefined;
      if (!slot) throw new Refusal("the call is for no open communicator of this rank");
      slot.resolve(stream);
    } catch (error) {
      exchange.end(statusOf(error));
    }
  }
}
