// A trainer's side of the muster: it asks the first server for a place in the job's next generation.

import { setTimeout as sleep } from "node:timers/promises";
import { type ParameterServerClient, type Seat, type SentVolunteer, services, type Summons } from "../proto/index.js";
import {
  type Address,
  connect,
  Deferred,
  errorFrom,
  type Failure,
  formatAddress,
  Loss,
  whenReady,
} from "../rpc/index.js";
import { nameTrainers } from "./membership.js";

/** Keeps a trainer from asking a dying server again and again. */
const RETRY_MS = 100;

/** One request. It must be kept until its generation is over, since closing it says that the trainer is gone. */
export class Volunteering {
  /** Rejects with a `Loss` if the request should be made again. */
  readonly seat: Promise<Seat>;
  /** Who keeps `seat` from resolving. */
  missing: string;
  readonly #client: ParameterServerClient;
  #call?: { cancel(): void };

  /** `failure` is that of the generation, which the server may give up before the trainer has joined it. */
  constructor(server: Address, volunteer: SentVolunteer & { leaseSeconds: number }, failure: Failure) {
    const [name, seat] = [`pserver 0 at ${formatAddress(server)}`, new Deferred<Seat>()];
    const client = connect(server, services().ParameterServer, { leaseSeconds: volunteer.leaseSeconds });
    [this.missing, this.#client] = [name, client as ParameterServerClient];
    this.seat = failure.guard(seat.promise).catch(async (error: Error) => {
      if (error instanceof Loss) await sleep(RETRY_MS);
      throw error;
    });
    const fail = (error: unknown): void => void failure.set(errorFrom(name, error));
    const ask = (): void => {
      const call = (this.#call = this.#client.muster(volunteer));
      this.missing = "its turn to join";
      call.on("error", fail);
      call.on("data", (summons: Summons) => {
        if (summons.seat) seat.resolve(summons.seat);
        else this.missing = nameTrainers(summons.missing.length > 0 ? summons.missing : [0]);
      });
    };
    whenReady(client, server, ask, fail);
  }

  close(): void {
    this.#call?.cancel();
    this.#client.close();
  }
}
