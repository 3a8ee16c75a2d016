// A rank's sockets, which its communicator shares with all that are split or shrunk from it. Lane 0 is on this thread,
// and each of the others on its own. With a lease, control streams have a thread too, which sends the heartbeats.

import { range } from "../compute/index.js";
import { type Frame, type RankAddress, type Route, type SentFrame, services } from "../proto/index.js";
import {
  Http2Transport,
  openStream,
  PreconditionError,
  statusOf,
  Stream,
  ThreadTransport,
  unknownMethod,
} from "../rpc/index.js";
import type { ListenerOptions, RawCall, Transport } from "../rpc/index.js";
import { Deferred } from "../util/index.js";

export type FrameStream = Stream<SentFrame, Frame>;

export class Endpoint {
  ports: number[] = [];
  /** 0 if there is no control thread. */
  controlPort = 0;
  readonly #lanes: readonly Transport[];
  readonly #control?: Transport;
  readonly #method = services().Rank.Transfer;
  /** The streams that other ranks have opened or are expected to, by communicator. A closed one maps to undefined. */
  readonly #inboxes = new Map<string, Map<string, Deferred<FrameStream>> | undefined>();
  #users = 0;

  /** The credentials of `options` also serve for calling the other ranks. */
  constructor(
    private readonly options: ListenerOptions & { readonly leaseSeconds?: number },
    threads: number,
    private readonly token: string,
  ) {
    if (options.leaseSeconds) this.#control = new ThreadTransport({ leaseSeconds: options.leaseSeconds });
    this.#lanes = [new Http2Transport(), ...range(threads).map(() => new ThreadTransport({ writesAhead: true }))];
  }

  async listen(): Promise<void> {
    const listenOn = (transport: Transport, lane: number): Promise<number> =>
      transport.listen(this.options, (path, call) => void this.#route(path, call, lane));
    const control = this.#control ? listenOn(this.#control, 0) : 0;
    [this.controlPort, ...this.ports] = await Promise.all([control, ...this.#lanes.map(listenOn)]);
  }

  dial({ host, ports, controlPort }: RankAddress, route: Route, lane: number): FrameStream {
    const control = route.channel === "control" && controlPort > 0 ? this.#control : undefined;
    const address = { host, port: control ? controlPort : ports[lane], credentials: this.options.credentials };
    const stream = openStream(control ?? this.#lanes[lane], address, this.#method);
    void stream.write({ route });
    return stream;
  }

  /** Returns the stream that another rank dials, before or after this call. */
  accept(route: Route, lane: number): Promise<FrameStream> {
    return (this.#pendingStream(route, lane) ?? new Deferred<FrameStream>()).promise;
  }

  /** The sockets stay open until every communicator that has retained them is released. */
  retain(): void {
    this.#users++;
  }

  release(communicator: string): void {
    for (const { promise } of this.#inboxes.get(communicator)?.values() ?? [])
      void promise.then(({ rawCall }) => rawCall.cancel());
    this.#inboxes.set(communicator, undefined);
    if (--this.#users === 0) this.close();
  }

  close(): void {
    for (const transport of [...this.#lanes, this.#control]) transport?.close();
  }

  #pendingStream({ communicator, sender, channel }: Route, lane: number): Deferred<FrameStream> | undefined {
    if (!this.#inboxes.has(communicator)) this.#inboxes.set(communicator, new Map());
    const inbox = this.#inboxes.get(communicator);
    const key = `${sender} ${channel} ${lane}`;
    if (inbox?.has(key) === false) inbox.set(key, new Deferred());
    return inbox?.get(key);
  }

  async #route(path: string, call: RawCall, lane: number): Promise<void> {
    const stream: FrameStream = new Stream(call, this.#method.responseSerialize, this.#method.requestDeserialize);
    try {
      if (path !== this.#method.path) throw unknownMethod(path);
      const route = (await stream.read())?.route;
      const pending = route?.communicator.split("/")[0] === this.token ? this.#pendingStream(route, lane) : undefined;
      if (!pending) throw new PreconditionError("the call is for no open communicator of this rank");
      pending.resolve(stream);
    } catch (error) {
      call.end(statusOf(error));
    }
  }
}
