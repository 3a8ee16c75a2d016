// A trainer's side of the muster: it asks the first server for a place in the job's next generation.

import { setTimeout as sleep } from "node:timers/promises";
import { type Seat, type SentVolunteer, services } from "../../proto/index.js";
import { type Address, errorFrom, formatAddress, open, PeerLostError, ThreadCarrier } from "../../rpc/index.js";
import { Deferred, type FailureSignal } from "../../util/index.js";
import { nameTrainers } from "../server/membership.js";

/** Keeps a trainer from asking a dying server again and again. */
const RETRY_MS = 100;

/** One request. It must be kept until its generation is over, since closing it says that the trainer is gone. */
export class RendezvousClient {
  /** Rejects with a `PeerLostError` if the request should be made again. */
  readonly seat: Promise<Seat>;
  /** Who keeps `seat` from resolving. */
  missing: string;
  readonly #seat = new Deferred<Seat>();
  readonly #carrier: ThreadCarrier;

  /** `failure` is that of the generation, which the server may give up before the trainer has joined it. */
  constructor(server: Address, volunteer: SentVolunteer & { leaseSeconds: number }, failure: FailureSignal) {
    const name = `pserver 0 at ${formatAddress(server)}`;
    this.missing = name;
    this.#carrier = new ThreadCarrier({ leaseSeconds: volunteer.leaseSeconds });
    this.seat = failure.guard(this.#seat.promise).catch(async (error: Error) => {
      if (error instanceof PeerLostError) await sleep(RETRY_MS);
      throw error;
    });
    this.#ask(server, volunteer).catch((error: unknown) => failure.set(errorFrom(name, error)));
  }

  close(): void {
    this.#carrier.close();
  }

  async #ask(server: Address, volunteer: SentVolunteer): Promise<void> {
    await this.#carrier.reach(server);
    const call = open(this.#carrier, server, services().ParameterServer.Muster);
    await call.write(volunteer);
    call.exchange.end();
    this.missing = "its turn to join";
    for (let summons; (summons = await call.read());) {
      if (summons.seat) this.#seat.resolve(summons.seat);
      else this.missing = nameTrainers(summons.missing.length > 0 ? summons.missing : [0]);
    }
  }
}
