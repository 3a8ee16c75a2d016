// A parameter server: it starts empty, serves one job through all its generations, and ends with it.

import { setTimeout as sleep } from "node:timers/promises";
import type { ServerDuplexStream, ServerWritableStream } from "@grpc/grpc-js";
import type { Device } from "../../compute/index.js";
import { definitionsIn, services } from "../../proto/index.js";
import type { Join, Leave, Presence, SentNotice, SentSummons, ServerStatus, Volunteer } from "../../proto/index.js";
import {
  blameAddress,
  health,
  listen,
  PeerLostError,
  PreconditionError,
  reflection,
  replying,
  statusOf,
} from "../../rpc/index.js";
import type { Address } from "../../rpc/index.js";
import { Deferred, waitForPeers, type WaitOptions } from "../../util/index.js";
import { Generation } from "./generation.js";
import { limited } from "./limits.js";
import { type Member, nameTrainers } from "./membership.js";
import { faultIn } from "./plan.js";
import { type Candidate, Muster } from "./rendezvous.js";
import { type Serve, stepHandlers } from "./service.js";
import { statusIn } from "./status.js";
import { Traffic } from "./traffic.js";

/** Its patience is for the first trainers to join. After that, the job's own timeouts hold. */
export interface ServerOptions extends WaitOptions {
  /** A trainer that answers no ping for this long is lost. */
  readonly leaseSeconds?: number;
  /** Set by a launcher, which recovers by starting new servers, to the job's recoveries so far. */
  readonly launched?: { readonly recoveries: number };
}

export interface RunningServer {
  readonly address: Address;
  readonly device: Pick<Device, "kind" | "description">;
  /** Resolves when every trainer has finished, and rejects with the cause if the job fails for good. */
  readonly done: Promise<void>;
  /** Ends it in good order, unless it is training. */
  readonly retire: () => void;
  /** Ends it once the job has saved what it holds, which is at once unless it is training. */
  readonly stop: () => void;
  readonly isTraining: () => boolean;
  hasFailed(): boolean;
  status(): Promise<ServerStatus>;
}

/** A failed server goes on answering with the cause for this long, so that no trainer blames the server itself. */
const LINGER_MS = 1000;

/** The most generations that may be assembling at once, and that are remembered once they are over. */
const MAX_ASSEMBLING = 16;
const MAX_RETIRED = 1024;

/** Each generation gets a device of its own, so that it frees all the memory of the last, and replaces one that was lost. */
export async function serve(
  address: Address,
  open: () => Promise<Device>,
  options: ServerOptions,
): Promise<RunningServer> {
  const device = await open();
  const server = new Server(device, open, options);
  try {
    const control = { Attend: server.attend, Muster: server.muster };
    const { traffic, hasFailed, status } = server;
    const whole = limited(services().ParameterServer);
    const service = { ...traffic.service(whole), Status: whole.Status };
    const handlers = { ...traffic.handlers(stepHandlers(server.serve)), Status: replying(status) };
    const standard = { open: server.health.entries, guarded: reflection(() => definitionsIn("parameter_server")) };
    const listener = await listen(address, service, control, handlers, { ...options, ...standard });
    const done = server.run().finally(() => (listener.close(), server.close()));
    const { retire, stop, isTraining } = server;
    return { address: listener.address, device, done, retire, stop, isTraining, hasFailed, status };
  } catch (error) {
    await server.close();
    return blameAddress(address)(error as Error);
  }
}

class Server {
  readonly traffic = new Traffic();
  readonly health = health("scull.v1.ParameterServer");
  /** Those that have not failed, by their ids. At most one of them has all its trainers, and is running. */
  readonly #generations = new Map<number, Generation>();
  readonly #retired = new Set<number>();
  #running?: Generation;
  /** The last that ran or failed, which answers late calls with its cause. */
  #last?: Generation;
  /** Resolves when one starts to run, or with the end of the job. */
  #next = new Deferred<Generation | undefined>();
  #device: Promise<Device>;
  #isDeviceUsed = false;
  #failure?: Error;
  #isStopping = false;
  readonly #muster = new Muster({
    running: () => this.#running,
    open: (id) => this.#open(id),
    interrupt: () => this.#generations.get(0)?.abandon("the job is recovering"),
  });

  constructor(
    private readonly firstDevice: Device,
    private readonly openDevice: () => Promise<Device>,
    private readonly options: ServerOptions,
  ) {
    this.#device = Promise.resolve(firstDevice);
  }

  async run(): Promise<void> {
    try {
      let generation = await waitForPeers(this.#next.promise, () => nameTrainers(this.#missing), this.options);
      while (generation) {
        const loss = await generation.ended.promise.catch((error: Error) =>
          error instanceof PeerLostError ? error : Promise.reject(error),
        );
        if (!loss) break;
        const losesSteps = generation.shard?.hasStarted && !generation.isSaved;
        if (this.options.launched || (this.#isStopping && losesSteps)) throw loss;
        // The trainers see the connections close, and wait for another server.
        if (this.#isStopping) return;
        this.options.onWait?.(`Recovering: ${loss.message}`);
        generation = await this.#successor(generation.chief!, loss);
      }
      const isJobOver = generation !== undefined || !this.#isStopping;
      if (isJobOver) this.#muster.dismissAll(new PreconditionError("the job is over"));
    } catch (error) {
      const cause = (this.#failure = error as Error);
      this.health.fail();
      for (const generation of this.#generations.values()) generation.fail(cause);
      this.#muster.dismissAll(cause);
      await sleep(LINGER_MS);
      throw cause;
    }
  }

  readonly retire = (): void => {
    if (!this.#running) this.#next.resolve(undefined);
  };

  readonly stop = (): void => {
    this.#isStopping = true;
    this.#running?.askToStop(`pserver ${this.#running.chief!.shard}`);
    this.retire();
  };

  readonly isTraining = (): boolean => this.#running !== undefined;

  close(): Promise<void> {
    return this.#device.then((device) => device.close()).catch(() => {});
  }

  readonly hasFailed = (): boolean => this.#failure !== undefined;

  readonly status = (): Promise<ServerStatus> => {
    const running = this.#running;
    const last = this.#last;
    const failure = this.#failure;
    const { bytesIn, bytesOut } = this.traffic;
    const recoveries = this.#muster.recoveries + (this.options.launched?.recoveries ?? 0);
    return statusIn({ running, last, failure, missing: this.#missing, recoveries, bytesIn, bytesOut });
  };

  readonly serve: Serve = async ({ stamp }, handle) => {
    const generation = this.#running ?? this.#last;
    if (this.#failure) throw this.#failure;
    if (!generation) throw new PreconditionError("no job has started");
    if ((stamp?.generation ?? 0) !== generation.id)
      throw new PreconditionError("the call is from another generation of the job");
    return generation.serve(handle);
  };

  readonly attend = (call: ServerDuplexStream<Presence, SentNotice>): void => {
    let joined: { member: Member; generation: Generation } | undefined;
    const dismiss = (error: Error): void => void call.emit("error", statusOf(error));
    const depart = (leave: Leave): void => {
      if (!joined?.generation.depart(joined.member, leave)) return;
      call.end();
      this.#muster.review();
    };
    call.on("data", ({ join, leave, isStopping }: Presence) => {
      if (joined && isStopping) return joined.generation.askToStop(`trainer ${joined.member.join.trainer}`);
      if (joined) return leave && depart(leave);
      if (call.writableEnded) return;
      if (!join) return dismiss(new PreconditionError("a trainer must join first"));
      const objection = faultIn(join, this.firstDevice) ?? this.#objection(join);
      if (objection) return dismiss(objection);
      const member: Member = { join, notify: (notice) => void call.write(notice), dismiss };
      joined = { member, generation: this.#generations.get(join.generation) ?? this.#open(join.generation) };
      joined.generation.membership.add(member);
    });
    call.on("end", () => joined ?? call.end());
    call.on("cancelled", () =>
      depart({ failure: `trainer ${joined?.member.join.trainer} was lost`, isLoss: true, isSaved: false }),
    );
  };

  readonly muster = (call: ServerWritableStream<Volunteer, SentSummons>): void => {
    const candidate: Candidate = {
      volunteer: call.request,
      summon: (summons) => void call.write(summons),
      dismiss: (error) => void call.emit("error", statusOf(error)),
    };
    if (this.#failure) return candidate.dismiss(this.#failure);
    call.on("cancelled", () => this.#muster.remove(candidate));
    this.#muster.add(candidate);
  };

  get #missing(): number[] {
    const [assembling] = [...this.#generations.values()].slice(-1);
    return assembling?.membership.missing ?? (this.#muster.isBusy ? this.#muster.missing : [0]);
  }

  /** A trainer that comes for a job's first generation once that has begun is sent to muster. */
  #objection({ generation, job }: Join): Error | undefined {
    if (this.#failure) return this.#failure;
    const running = this.#running;
    if (running && (running.chief!.job !== job || !running.isRecoverable))
      return new PreconditionError("it is serving a job that has all its trainers already");
    if (this.#retired.has(generation)) return new PeerLostError("the job has begun without this trainer");
    if (this.#generations.has(generation) || this.#generations.size < MAX_ASSEMBLING) return undefined;
    return new PreconditionError("too many generations are assembling");
  }

  #open(id: number): Generation {
    const generation = new Generation(id, this.options.launched !== undefined);
    this.#generations.set(id, generation);
    void generation.membership.assembled.promise.then((chief) => this.#begin(generation, chief));
    generation.ended.promise.catch((error: Error) => this.#end(generation, error));
    // One that a stray has left empty takes no room.
    for (const [other, { membership }] of this.#generations)
      if (other !== id && other !== 0 && membership.isDeserted) this.#generations.delete(other);
    return generation;
  }

  /** Its trainers have given up any other, though this server may not have heard of that. */
  #begin(generation: Generation, chief: Join): void {
    if (generation.error) return;
    const next = this.#next;
    for (const other of this.#generations.values())
      if (other !== generation) other.abandon("the job has gone on without this trainer");
    this.#retire(0);
    if (this.#isDeviceUsed) this.#device = this.close().then(this.openDevice);
    this.#running = generation;
    this.#last = generation;
    this.#isDeviceUsed = true;
    void generation.run(chief, this.#device);
    this.#muster.began(generation);
    next.resolve(generation);
  }

  #end(generation: Generation, error: Error): void {
    this.#generations.delete(generation.id);
    this.#retire(generation.id);
    if (this.#running === generation) this.#running = undefined;
    if (this.#running) return;
    if (error instanceof PeerLostError) this.#muster.broke();
    else if (!generation.chief) this.#next.reject(error);
  }

  #retire(id: number): void {
    if (this.#retired.add(id).size > MAX_RETIRED)
      this.#retired.delete([...this.#retired].find((other) => other !== 0)!);
  }

  /** Trainers keep their own deadlines, so this one holds only while none is here. */
  async #successor({ plan }: Join, loss: PeerLostError): Promise<Generation | undefined> {
    if (this.#running) return this.#running;
    const next = (this.#next = new Deferred());
    const seconds = plan!.recovery!.timeoutSeconds;
    const deadline = setInterval(() => {
      const isAttended = [...this.#generations.values()].some(({ membership }) => membership.ranks.length > 0);
      if (!isAttended && !this.#muster.isBusy)
        next.reject(new Error(`${loss.message}, and the job did not recover within ${seconds} s`));
    }, seconds * 1000);
    return (next.promise as Promise<Generation | undefined>).finally(() => clearInterval(deadline));
  }
}
