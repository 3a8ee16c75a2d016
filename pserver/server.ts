// A parameter server: it starts empty, serves one job, and ends with it.

import { setTimeout } from "node:timers/promises";
import type { handleUnaryCall, ServerDuplexStream } from "@grpc/grpc-js";
import type { Device } from "../compute/index.js";
import {
  type Notice,
  parameterServer,
  type ParameterServerHandlers,
  type Piece,
  type PushRequest,
  type ReceivedPresence,
  type Stamp,
} from "../proto/index.js";
import { type Address, listen, Refusal, replying, statusOf, streaming, toBytes, toFloats } from "../rpc/index.js";
import { type Member, Membership } from "./membership.js";
import { Shard } from "./shard.js";
import type { TableRequests } from "./table-requests.js";
import { awaitOthers, Failure, nameTrainers, type Patience } from "./waiting.js";

export interface RunningServer {
  readonly address: Address;
  /** Resolves when every trainer has finished, and rejects with the cause if the job fails. */
  readonly done: Promise<void>;
}

/** A failed server goes on answering with the cause for this long, so that no trainer blames the server itself. */
const LINGER_MS = 1000;

/** `patience` is for trainers to join. After that, the job's own timeout holds. */
export async function serve(address: Address, device: Device, patience: Patience): Promise<RunningServer> {
  const service = new Service(device, patience);
  const listener = await listen(address, parameterServer(), service.handlers);
  const done = service.run().finally(() => listener.close());
  return { address: listener.address, done };
}

class Service {
  readonly #membership = new Membership();
  readonly #failure = new Failure();
  #shard?: Shard;

  constructor(
    private readonly device: Device,
    private readonly patience: Patience,
  ) {}

  readonly handlers: ParameterServerHandlers = {
    Attend: (call) => this.#attend(call),
    Write: replying(({ request: { stamp, vector, piece } }) =>
      this.#serve((shard) => (shard.write(stamp, { vector, ...decode(piece) }), {})),
    ),
    Start: replying(({ request }) => this.#serve((shard) => (shard.start(request.stamp, request.lossScale), {}))),
    Read: replying(({ request: { stamp, vector, offset, size } }) =>
      this.#serve(async (shard) => ({ offset, values: toBytes(await shard.read(stamp, vector, { offset, size })) })),
    ),
    Push: replying(async (call) => {
      // Destroying the stream at an error would lose the status that says why.
      for await (const { stamp, slice, piece } of call.iterator({
        destroyOnReturn: false,
      }) as AsyncIterable<PushRequest>) {
        await this.#serve((shard) => shard.push(stamp, { slice, ...decode(piece) }));
      }
      return {};
    }),
    FinishBatch: replying(({ request }) => this.#serve((shard) => shard.finishBatch(request))),
    Pull: streaming(({ request }) =>
      this.#serve(async (shard) => {
        await shard.advance(request.stamp, toFloats(request.squares));
        return shard.weights();
      }),
    ),
    PullRows: this.#aboutTables((tables, request) => tables.pull(request, request.stamp!.step)),
    PushRows: this.#aboutTables((tables, request) => (tables.push(request), {})),
    WriteRows: replying(({ request }) =>
      this.#serve(async (shard) => (await shard.tablesToLoad(request.stamp).write(request), {})),
    ),
    ListRows: this.#aboutTables((tables, request) => tables.list(request)),
    CountRows: this.#aboutTables((tables, { store }) => tables.usage(store)),
    Sum: replying(({ request }) => this.#serve(async (shard) => ({ totals: await shard.sum(request) }))),
  };

  async run(): Promise<void> {
    const membership = this.#membership;
    try {
      const assembled = this.#failure.guard(membership.assembled.promise);
      const chief = await awaitOthers(assembled, () => nameTrainers(membership.missing), this.patience);
      const patience = { timeoutSeconds: chief.timeoutSeconds };
      this.#shard = await this.#failure.guard(Shard.create(this.device, chief, chief.plan!, patience));
      membership.notifyAll({ plan: chief.plan });
      await this.#failure.guard(membership.dispersed.promise);
    } catch (error) {
      const cause = this.#failure.set(error as Error);
      membership.dismissAll(cause);
      this.#shard?.cancel(cause);
      await setTimeout(LINGER_MS);
      throw cause;
    }
  }

  /** Anything but a refusal that goes wrong in a call fails the whole job. */
  async #serve<Reply>(handle: (shard: Shard) => Reply | Promise<Reply>): Promise<Reply> {
    if (this.#failure.error) throw this.#failure.error;
    if (!this.#shard) throw new Refusal("no job has started");
    try {
      return await this.#failure.guard(Promise.resolve(handle(this.#shard)));
    } catch (error) {
      throw error instanceof Refusal ? error : this.#failure.set(error as Error);
    }
  }

  #aboutTables<Request extends { stamp: Stamp | null }, Reply>(
    answer: (tables: TableRequests, request: Request) => Reply | Promise<Reply>,
  ): handleUnaryCall<Request, Reply> {
    return replying(({ request }) =>
      this.#serve(async (shard) => answer(await shard.tablesAt(request.stamp), request)),
    );
  }

  #attend(call: ServerDuplexStream<ReceivedPresence, Notice>): void {
    let member: Member | undefined;
    const dismiss = (error: Error): void => void call.emit("error", statusOf(error));
    const depart = (failure: string): void => {
      const membership = this.#membership;
      if (!member || !membership.has(member)) return;
      if (failure && membership.chief) return void this.#failure.set(new Error(failure));
      // Another server has turned it away, and its place here can no longer be filled.
      if (membership.isAssembled && !this.#shard?.hasStarted)
        return void this.#failure.set(new Error(`trainer ${member.join.trainer} left before training began`));
      membership.remove(member);
      call.end();
    };
    call.on("data", ({ join, leave }: ReceivedPresence) => {
      if (leave) return depart(leave.failure);
      if (this.#failure.error) return dismiss(this.#failure.error);
      if (member || !join) return;
      member = { join, notify: (notice) => void call.write(notice), dismiss };
      this.#membership.add(member);
    });
    call.on("cancelled", () => depart(`trainer ${member?.join.trainer} was lost`));
  }
}

function decode(piece: Piece | null): { offset: number; values: Float32Array } {
  if (!piece) throw new Refusal("the call has no piece");
  return { offset: piece.offset, values: toFloats(piece.values) };
}
