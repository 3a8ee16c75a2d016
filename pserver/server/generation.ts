// One attempt at a job, on one server: its trainers, its shard, and the failure that ends both. Only the shard's
// state may outlive it, and late calls are refused.

import type { Device } from "../../compute/index.js";
import type { Join, Leave } from "../../proto/index.js";
import { PeerLostError, PreconditionError } from "../../rpc/index.js";
import { Deferred, FailureSignal, waitForPeers } from "../../util/index.js";
import { isRecoverable } from "../errors.js";
import { AsyncShard } from "./async-shard.js";
import type { Wait } from "./barrier.js";
import { type Member, Membership } from "./membership.js";
import type { Shard } from "./shard.js";
import { SyncShard } from "./sync-shard.js";

export class Generation {
  readonly membership = new Membership();
  /** Resolves when the job is over and its trainers have left. It rejects with a `PeerLostError` only if the job may go on. */
  readonly ended = new Deferred<void>();
  shard?: Shard;
  /** Trainer 0's request, once all have joined. */
  leader?: Join;
  /** Whether its trainers have ended it by choice, at a checkpoint. */
  isSaved = false;
  readonly #failure = new FailureSignal();
  /** Whether trainer 0 has left in good order, after which nothing can go wrong. */
  #isOver = false;

  /** If it `isLaunched`, the launcher recovers from a loss, and starts the trainers again. */
  constructor(
    readonly id: number,
    private readonly isLaunched = false,
  ) {}

  get error(): Error | undefined {
    return this.#failure.error;
  }

  /** A generation that the rendezvous formed counts as recoverable until its trainer 0 has joined. */
  get isRecoverable(): boolean {
    const leader = this.leader ?? this.membership.leader;
    return leader ? (leader.plan!.recovery?.restarts ?? 0) > 0 : this.id !== 0;
  }

  /** Gets its shard, on a device or from an earlier generation, and admits the trainers, once all have joined. */
  async run(leader: Join, source: Promise<Device> | SyncShard, folder?: string): Promise<void> {
    this.leader = leader;
    // A trainer that answers pings and never comes is stuck, which another generation may recover from.
    const wait: Wait = (work, missing) => waitForPeers(this.#failure.guard(work), missing, leader, PeerLostError);
    const check = (): void => {
      if (this.error) throw this.error;
    };
    try {
      const context = { wait, check, folder };
      const shard =
        source instanceof SyncShard
          ? source.handOver(leader, context)
          : source.then<Shard>((device) => (leader.plan!.lag ? AsyncShard : SyncShard).create(device, leader, context));
      this.shard = await this.#failure.guard(shard);
      this.membership.notifyAll({ plan: leader.plan });
      await this.#failure.guard(this.membership.emptied.promise);
      this.ended.resolve();
    } catch (error) {
      this.fail(error as Error);
    }
  }

  /** Returns the failure that stands. */
  fail(error: Error): Error {
    if (this.error) return this.error;
    if (!isRecoverable(error)) return this.#end(error);
    return this.#end(
      this.isRecoverable || this.isLaunched ? new PeerLostError(error.message) : new Error(error.message),
    );
  }

  /** Asks trainer 0 for a checkpoint and the end of the generation, on behalf of the process `name`. */
  requestStop(name: string): void {
    this.membership.notify(0, { stopping: name });
  }

  /** Ends the generation so that its trainers ask for new ranks, whatever its plan says. */
  abandon(reason: string): void {
    if (!this.error) this.#end(new PeerLostError(reason));
  }

  /** Any error of `handle` but a `PreconditionError` fails the generation. */
  async serve<Reply>(handle: (shard: Shard) => Reply | Promise<Reply>): Promise<Reply> {
    if (this.error) throw this.error;
    if (!this.shard) throw new PreconditionError("no job has started");
    try {
      return await this.#failure.guard(Promise.resolve(handle(this.shard)));
    } catch (error) {
      throw error instanceof PreconditionError ? error : this.fail(error as Error);
    }
  }

  /** Removes a member that leaves, and returns whether its stream is still to be ended. */
  leave(member: Member, { failure, isRecoverable: canRecover, isSaved }: Leave): boolean {
    const { membership } = this;
    const { trainer } = member.join;
    if (!membership.has(member)) return false;
    this.isSaved ||= isSaved;
    if (failure && membership.leader && !this.#isOver && !(canRecover && this.#goesOnWithout(trainer))) {
      this.fail(canRecover ? new PeerLostError(failure) : new Error(failure));
      return false;
    }
    // Another server has refused the trainer, and its rank here can no longer be filled.
    if (membership.isAssembled && !this.shard?.hasStarted) {
      this.fail(new PeerLostError(`trainer ${trainer} left before training began`));
      return false;
    }
    membership.remove(member);
    if (trainer === 0 && membership.isAssembled) {
      this.#isOver = true;
      membership.notifyAll({ isOver: true });
    }
    return true;
  }

  #end(cause: Error): Error {
    this.#failure.set(cause);
    this.membership.rejectAll(cause);
    this.ended.reject(cause);
    return cause;
  }

  /** In an asynchronous job nobody waits for any one trainer, so its batch need only be assigned again. */
  #goesOnWithout(trainer: number): boolean {
    const { shard } = this;
    const min = this.leader?.plan!.recovery?.minTrainers ?? Infinity;
    const goesOn = this.isRecoverable && trainer > 0 && this.membership.ranks.length > min;
    if (!goesOn || !shard?.removeTrainer || !shard.hasStarted) return false;
    shard.removeTrainer(trainer);
    this.membership.notify(0, { lost: [trainer] });
    return true;
  }
}
