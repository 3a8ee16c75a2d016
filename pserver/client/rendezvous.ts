// A trainer's side of the rendezvous: it asks server 0 for a rank in the job's next generation.

import { setTimeout as sleep } from "node:timers/promises";
import { services } from "../../proto/index.js";
import { type Address, errorFrom, formatAddress, openStream, PeerLostError, ThreadTransport } from "../../rpc/index.js";
import { Deferred, type FailureSignal, formatRanks } from "../../util/index.js";

/** Keeps a trainer from asking a dying server again and again. */
const RETRY_MS = 100;

/** parameter_server.proto describes the fields of these two. */
export interface RankRequest {
  readonly job: string;
  readonly initialRank: number;
  readonly trainers: number;
  readonly minTrainers: number;
  readonly replaceWithinSeconds: number;
  readonly leaseSeconds: number;
  readonly isRecovering: boolean;
  readonly recoveries: number;
  readonly run?: string;
  readonly checkpointRun?: string;
}

export interface RankAssignment {
  readonly generation: number;
  readonly rank: number;
  readonly trainers: number;
  readonly recoveries: number;
  readonly run: string;
}

/** One request. It must stay open until its generation is over, since closing it says that the trainer is gone. */
export class RendezvousClient {
  /** Rejects with a `PeerLostError` if the request should be made again. */
  readonly assignment: Promise<RankAssignment>;
  /** What keeps `assignment` from resolving. */
  missing: string;
  readonly #assigned = new Deferred<RankAssignment>();
  readonly #transport: ThreadTransport;

  /** `failure` is that of the generation, which the server may give up before the trainer has joined it. */
  constructor(server: Address, request: RankRequest, failure: FailureSignal) {
    const name = `pserver 0 at ${formatAddress(server)}`;
    this.missing = name;
    this.#transport = new ThreadTransport({ leaseSeconds: request.leaseSeconds });
    this.assignment = failure.guard(this.#assigned.promise).catch(async (error: Error) => {
      if (error instanceof PeerLostError) await sleep(RETRY_MS);
      throw error;
    });
    this.#request(server, request).catch((error: unknown) => failure.set(errorFrom(name, error)));
  }

  close(): void {
    this.#transport.close();
  }

  async #request(server: Address, request: RankRequest): Promise<void> {
    await this.#transport.waitForReady(server);
    const call = openStream(this.#transport, server, services().ParameterServer.AssignRank);
    await call.write(request);
    call.rawCall.end();
    this.missing = "its turn to join";
    for (let update; (update = await call.read());) {
      if (update.assignment) this.#assigned.resolve(update.assignment);
      else this.missing = formatRanks(update.missing.length > 0 ? update.missing : [0]);
    }
  }
}
