// A parameter server: it starts empty, serves one job through all its generations, and ends with it. If a served
// model comes before any trainer, it has no job, and stays until it is stopped.

import { setTimeout as sleep } from "node:timers/promises";
import type { ServerDuplexStream, ServerWritableStream } from "@grpc/grpc-js";
import type { Device } from "../../compute/index.js";
import type {
  HeldStateRequest,
  Join,
  Leave,
  MembershipRequest,
  RankRequest,
  SentHeldStateReply,
  SentMembershipUpdate,
  SentRankUpdate,
  ServerStatus,
} from "../../proto/index.js";
import { PeerLostError, PreconditionError, statusOf } from "../../rpc/index.js";
import { Deferred, formatRanks, waitForPeers, type WaitOptions } from "../../util/index.js";
import { Generation } from "./generation.js";
import { checkJoin } from "./join.js";
import type { Member } from "./membership.js";
import { type Participant, Rendezvous } from "./rendezvous.js";
import type { WithShard } from "./service.js";
import { describeServer } from "./status.js";
import { SyncShard } from "./sync-shard.js";

/** The timeout is for the first trainers to join, and for a launcher's next ones. After that, the job's own timeouts hold. */
export interface ServerOptions extends WaitOptions {
  /** A trainer that answers no ping for this long is lost. */
  readonly leaseSeconds?: number;
  /** Ports for large transfers, each of which gets a thread. 0 takes a free one. */
  readonly wirePorts?: readonly number[];
  /** The run's folder, where the server may save its tables. */
  readonly folder?: string;
  /**
   * Tells a launcher that a generation has lost a process, which may be stuck rather than gone. The launcher then brings
   * the trainers of the next, or ends the server.
   */
  readonly onLoss?: (generation: number, error: PeerLostError) => void;
}

/** A failed server goes on answering with the cause for this long, so that no trainer blames the server itself. */
const LINGER_MS = 1000;

/** The most generations that may be assembling at once, and that are remembered once they are over. */
const MAX_ASSEMBLING = 16;
const MAX_ENDED = 1024;

export class Server {
  /** The ports that trainers are told of, once they are open. */
  wirePorts: readonly number[] = [];
  /** The generations that have not failed, by id. At most one has all its trainers, and is running. */
  readonly #generations = new Map<number, Generation>();
  readonly #ended = new Set<number>();
  #running?: Generation;
  /** The last generation that ran, which answers late calls with the cause of its end. */
  #last?: Generation;
  /** Resolves when a generation starts to run, or with the end of the job. */
  #next = new Deferred<Generation | undefined>();
  #device: Promise<Device>;
  #isDeviceUsed = false;
  #failure?: Error;
  #isStopping = false;
  /** Set by `switchToServing`, and resolves when the server is to end. */
  #withoutJob?: Deferred<void>;
  readonly #rendezvous = new Rendezvous({
    running: () => this.#running,
    open: (id) => this.#open(id),
    interrupt: () => this.#generations.get(0)?.abandon("the job is recovering"),
  });

  constructor(
    private readonly firstDevice: Device,
    private readonly openDevice: () => Promise<Device>,
    private readonly options: ServerOptions,
    private readonly onFailure: () => void,
  ) {
    this.#device = Promise.resolve(firstDevice);
  }

  async run(): Promise<void> {
    try {
      let generation = await this.#waitForTrainers();
      await this.#withoutJob?.promise;
      while (generation) {
        const failure = await generation.ended.promise.catch((error: Error) =>
          error instanceof PeerLostError ? error : Promise.reject(error),
        );
        if (!failure) break;
        const losesSteps = generation.shard?.hasStarted && !generation.isSaved;
        if (this.#isStopping && losesSteps) throw failure;
        // The trainers see the connections close, and wait for another server.
        if (this.#isStopping) return;
        if (!generation.isSaved) this.options.onLoss?.(generation.id, failure);
        this.options.onWait?.(`Recovering: ${failure.message}`);
        generation = await this.#nextGeneration(generation.leader!, failure);
      }
      const isJobOver = generation !== undefined || !this.#isStopping;
      if (isJobOver) this.#rendezvous.rejectAll(new PreconditionError("the job is over"));
    } catch (error) {
      const cause = (this.#failure = error as Error);
      this.onFailure();
      for (const generation of this.#generations.values()) generation.fail(cause);
      this.#rendezvous.rejectAll(cause);
      await sleep(LINGER_MS);
      throw cause;
    }
  }

  /** Ends the server in good order, unless it is training. */
  readonly stopIfIdle = (): void => {
    if (!this.#running) this.#next.resolve(undefined);
    this.#withoutJob?.resolve();
  };

  /** Stops waiting for trainers, and refuses them from now on. Throws if any has come. */
  readonly switchToServing = (): void => {
    if (this.#failure) throw this.#failure;
    if (this.#isStopping) throw new PeerLostError("a server is stopping");
    if (this.#last || this.#generations.size > 0 || this.#rendezvous.isBusy)
      throw new PreconditionError("it has a job to train; a served model needs servers that no trainer uses");
    this.#withoutJob ??= new Deferred();
    this.#next.resolve(undefined);
  };

  /** Ends the server once the job has saved what it holds, which is at once unless it is training. */
  readonly stop = (): void => {
    this.#isStopping = true;
    this.#running?.requestStop(`pserver ${this.#running.leader!.shard}`);
    this.stopIfIdle();
  };

  readonly isTraining = (): boolean => this.#running !== undefined;

  close(): Promise<void> {
    return this.#device.then((device) => device.close()).catch(() => {});
  }

  readonly hasFailed = (): boolean => this.#failure !== undefined;

  status({ bytesIn, bytesOut }: { bytesIn: number; bytesOut: number }): Promise<ServerStatus> {
    const { recoveries } = this.#rendezvous;
    const generations = { running: this.#running, last: this.#last };
    return describeServer({
      ...generations,
      failure: this.#failure,
      missing: this.#missing,
      recoveries,
      bytesIn,
      bytesOut,
    });
  }

  readonly heldState = async ({ run }: HeldStateRequest): Promise<SentHeldStateReply> =>
    (await this.#heldShard(run)
      ?.describeHeld()
      .catch(() => undefined)) ?? {};

  /** A request of another job or generation is refused before it waits for anything. */
  readonly withShard: WithShard = async ({ header }, handle) => {
    const generation = this.#running ?? this.#last;
    if (this.#failure) throw this.#failure;
    if (!generation) throw new PreconditionError("no job has started");
    if ((header?.generation ?? 0) !== generation.id)
      throw new PreconditionError("the call is from another generation of the job");
    return generation.serve((shard) => {
      shard.rankOf(header);
      return handle(shard);
    });
  };

  readonly connect = (call: ServerDuplexStream<MembershipRequest, SentMembershipUpdate>): void => {
    let joined: { member: Member; generation: Generation } | undefined;
    const reject = (error: Error): void => void call.emit("error", statusOf(error));
    const onLeave = (leave: Leave): void => {
      if (!joined?.generation.leave(joined.member, leave)) return;
      call.end();
      this.#rendezvous.reconcile();
    };
    call.on("data", ({ join, leave, isStopping }: MembershipRequest) => {
      if (joined && isStopping) return joined.generation.requestStop(`trainer ${joined.member.join.trainer}`);
      if (joined) return leave && onLeave(leave);
      if (call.writableEnded) return;
      if (!join) return reject(new PreconditionError("a trainer must join first"));
      const refusal = checkJoin(join, this.firstDevice) ?? this.#refusal(join);
      if (refusal) return reject(refusal);
      const notify = (update: SentMembershipUpdate): void =>
        void call.write({ ...update, wirePorts: [...this.wirePorts] });
      const member: Member = { join, notify, reject };
      joined = { member, generation: this.#generations.get(join.generation) ?? this.#open(join.generation) };
      joined.generation.membership.add(member);
    });
    call.on("end", () => joined ?? call.end());
    call.on("cancelled", () =>
      onLeave({ failure: `trainer ${joined?.member.join.trainer} was lost`, isRecoverable: true, isSaved: false }),
    );
  };

  readonly assignRank = (call: ServerWritableStream<RankRequest, SentRankUpdate>): void => {
    const participant: Participant = {
      request: call.request,
      notify: (update) => void call.write(update),
      reject: (error) => void call.emit("error", statusOf(error)),
    };
    const refusal = this.#refusalOfAll;
    if (refusal) return participant.reject(refusal);
    call.on("cancelled", () => this.#rendezvous.remove(participant));
    this.#rendezvous.add(participant);
  };

  get #missing(): number[] {
    const [assembling] = [...this.#generations.values()].slice(-1);
    return assembling?.membership.missing ?? (this.#rendezvous.isBusy ? this.#rendezvous.missing : [0]);
  }

  get #refusalOfAll(): Error | undefined {
    const forModels = "it holds served models' tables; a job needs servers of its own";
    return this.#failure ?? (this.#withoutJob && new PreconditionError(forModels));
  }

  /** Why a trainer cannot join. One that comes for the first generation after that has begun must ask for a rank. */
  #refusal({ generation, job }: Join): Error | undefined {
    const refusal = this.#refusalOfAll;
    if (refusal) return refusal;
    const running = this.#running;
    if (running && (running.leader!.job !== job || !running.isRecoverable))
      return new PreconditionError("it is serving a job that has all its trainers already");
    if (this.#ended.has(generation)) return new PeerLostError("the job has begun without this trainer");
    if (this.#generations.has(generation) || this.#generations.size < MAX_ASSEMBLING) return undefined;
    return new PreconditionError("too many generations are assembling");
  }

  #open(id: number): Generation {
    const generation = new Generation(id, this.options.onLoss !== undefined);
    this.#generations.set(id, generation);
    void generation.membership.assembled.promise.then((leader) => this.#begin(generation, leader));
    generation.ended.promise.catch((error: Error) => this.#end(generation, error));
    // A generation that all its trainers have left does not count towards the limit.
    for (const [other, { membership }] of this.#generations)
      if (other !== id && other !== 0 && membership.isAbandoned) this.#generations.delete(other);
    return generation;
  }

  /** Runs a generation. Its trainers have given up any other, though this server may not have heard of that. */
  #begin(generation: Generation, leader: Join): void {
    if (generation.error) return;
    const next = this.#next;
    for (const other of this.#generations.values())
      if (other !== generation) other.abandon("the job has gone on without this trainer");
    this.#markEnded(0);
    const { heldSquaredNorms, recovery } = leader.plan!;
    const held = heldSquaredNorms && this.#heldShard(recovery?.run);
    if (this.#isDeviceUsed && !held) this.#device = this.close().then(this.openDevice);
    this.#running = generation;
    this.#last = generation;
    this.#isDeviceUsed = true;
    const lost = (): Promise<never> => Promise.reject(new PeerLostError("a server no longer holds the job's state"));
    void generation.run(leader, held || (heldSquaredNorms ? lost() : this.#device), this.options.folder);
    this.#rendezvous.onStarted(generation);
    next.resolve(generation);
  }

  /** The shard of the last generation, if that was of this run and may be recovered from. */
  #heldShard(run?: string): SyncShard | undefined {
    const { shard, error } = this.#last ?? {};
    const isHeld =
      error instanceof PeerLostError && shard instanceof SyncShard && shard.leader.plan!.recovery?.run === run;
    return isHeld ? shard : undefined;
  }

  #end(generation: Generation, error: Error): void {
    this.#generations.delete(generation.id);
    this.#markEnded(generation.id);
    if (this.#running === generation) this.#running = undefined;
    if (this.#running) return;
    if (error instanceof PeerLostError) this.#rendezvous.onLost();
    else if (!generation.leader) this.#next.reject(error);
  }

  #markEnded(id: number): void {
    if (this.#ended.add(id).size > MAX_ENDED) this.#ended.delete([...this.#ended].find((other) => other !== 0)!);
  }

  #waitForTrainers(): Promise<Generation | undefined> {
    return waitForPeers(this.#next.promise, () => formatRanks(this.#missing), this.options);
  }

  /** Waits for the next generation. Trainers keep their own deadlines, so this one holds only while none is here. */
  async #nextGeneration({ plan }: Join, failure: PeerLostError): Promise<Generation | undefined> {
    if (this.#running) return this.#running;
    const next = (this.#next = new Deferred());
    if (this.options.onLoss) return this.#waitForTrainers();
    const seconds = plan!.recovery!.timeoutSeconds;
    const deadline = setInterval(() => {
      const hasMembers = [...this.#generations.values()].some(({ membership }) => membership.ranks.length > 0);
      if (!hasMembers && !this.#rendezvous.isBusy)
        next.reject(new Error(`${failure.message}, and the job did not recover within ${seconds} s`));
    }, seconds * 1000);
    return (next.promise as Promise<Generation | undefined>).finally(() => clearInterval(deadline));
  }
}
