// A parameter server: it starts empty, serves one job, and ends with it.

import { setTimeout } from "node:timers/promises";
import type { ServerDuplexStream } from "@grpc/grpc-js";
import type { Device } from "../compute/index.js";
import {
  type ParameterServerDefinition,
  type Presence,
  type SentNotice,
  services,
  type Stamp,
} from "../proto/index.js";
import {
  type Address,
  awaitOthers,
  Failure,
  type Handler,
  type Handlers,
  listen,
  type Patience,
} from "../rpc/index.js";
import { Refusal, replying, requestOf, statusOf, toBytes, toFloats } from "../rpc/index.js";
import { AsyncShard } from "./async-shard.js";
import type { Wait } from "./barrier.js";
import { type Member, Membership, nameTrainers } from "./membership.js";
import type { Shard } from "./shard.js";
import { SyncShard } from "./sync-shard.js";
import type { TableRequests } from "./table-requests.js";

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
  const listener = await listen(address, services().ParameterServer, { Attend: service.attend }, service.handlers);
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

  readonly handlers: Handlers<Omit<ParameterServerDefinition, "Attend">> = {
    Write: this.#answering((shard, { stamp, vector, offset, values }) =>
      shard.write(stamp, { vector, offset, values: toFloats(values) }),
    ),
    Start: this.#answering((shard, { stamp, lossScale }) => shard.start(stamp, lossScale)),
    Read: this.#answering(async (shard, { stamp, vector, offset, size }) => ({
      offset,
      values: toBytes(await shard.read(stamp, vector, { offset, size })),
    })),
    Push: async (call) => {
      for (;;) {
        const request = await call.read();
        if (!request) return call.write({});
        await this.#serve((shard) => shard.push(request));
      }
    },
    FinishBatch: this.#answering((shard, request) => shard.finishBatch(request)),
    Pull: async (call) => {
      const request = await requestOf(call);
      await this.#serve(async (shard) => {
        await call.write({ lossScale: await shard.advance(request) });
        if (!request.omitsWeights) for await (const piece of shard.weights()) await call.write(piece);
      });
    },
    PullRows: this.#aboutTables((tables, request, shard) => tables.pull(request, shard.step)),
    PushRows: this.#answering((shard, request) => shard.pushRows(request)),
    WriteRows: this.#answering((shard, request) => shard.tablesToLoad(request.stamp).write(request)),
    ListRows: this.#aboutTables((tables, request) => tables.list(request)),
    CountRows: this.#aboutTables((tables, { store }) => tables.usage(store)),
    Operate: this.#answering(async (shard, request) => ({
      results: (await shard.operate(request)).map((blocks) => ({ blocks })),
    })),
    Sum: this.#answering(async (shard, request) => ({ totals: await shard.sum(request) })),
    Hand: this.#answering((shard, request) => shard.hand(request)),
    Take: this.#answering(async (shard, request) => ({ values: await shard.take(request) })),
    Claim: this.#answering((shard, request) => shard.claim(request)),
  };

  async run(): Promise<void> {
    const membership = this.#membership;
    try {
      const assembled = this.#failure.guard(membership.assembled.promise);
      const chief = await awaitOthers(assembled, () => nameTrainers(membership.missing), this.patience);
      const patience = { timeoutSeconds: chief.timeoutSeconds };
      const wait: Wait = (work, missing) => awaitOthers(this.#failure.guard(work), missing, patience);
      const shard: Promise<Shard> = (chief.plan!.lag ? AsyncShard : SyncShard).create(this.device, chief, wait);
      this.#shard = await this.#failure.guard(shard);
      membership.notifyAll({ plan: chief.plan });
      await this.#failure.guard(membership.dispersed.promise);
    } catch (error) {
      const cause = this.#failure.set(error as Error);
      membership.dismissAll(cause);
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

  /** An answer of nothing is an empty reply. */
  #answering<Request, Reply>(
    answer: (shard: Shard, request: Request) => Reply | void | Promise<Reply | void>,
  ): Handler<Request, Reply> {
    return replying(async (request) => (await this.#serve((shard) => answer(shard, request))) ?? ({} as Reply));
  }

  #aboutTables<Request extends { stamp: Stamp | null }, Reply>(
    answer: (tables: TableRequests, request: Request, shard: Shard) => Promise<Reply>,
  ): Handler<Request, Reply> {
    return this.#answering(async (shard, request) => answer(await shard.tablesAt(request.stamp), request, shard));
  }

  readonly attend = (call: ServerDuplexStream<Presence, SentNotice>): void => {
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
    call.on("data", ({ join, leave }: Presence) => {
      if (leave) return depart(leave.failure);
      if (this.#failure.error) return dismiss(this.#failure.error);
      if (member || !join) return;
      member = { join, notify: (notice) => void call.write(notice), dismiss };
      this.#membership.add(member);
    });
    call.on("cancelled", () => depart(`trainer ${member?.join.trainer} was lost`));
  };
}
