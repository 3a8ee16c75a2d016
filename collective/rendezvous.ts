// Where the ranks of a new communicator meet. It has no part in what they do afterwards, so any rank may die.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { ServerWritableStream } from "@grpc/grpc-js";
import { range } from "../compute/index.js";
import { type MeetReply, type MeetRequest, type RendezvousClient, services, type Whereabouts } from "../proto/index.js";
import {
  connect,
  errorFrom,
  formatAddress,
  isLoopback,
  listen,
  MAX_THREADS,
  parseAddress,
  PreconditionError,
  statusOf,
  whenReady,
} from "../rpc/index.js";
import type { Address } from "../rpc/index.js";
import { Deferred, type FailureSignal, formatRanks, waitForPeers, type WaitOptions } from "../util/index.js";

/** Each rank has a connection to every other. */
export const MAX_RANKS = 256;
const MAX_PORTS = 1 + MAX_THREADS;
/** For the last replies to leave. */
const LINGER_MS = 1000;

/** A unique id: where its rendezvous listens, and a token that tells its ranks from strays. */
export interface Id {
  readonly address: Address;
  readonly token: string;
}

export const formatId = ({ address, token }: Id): string => `${formatAddress(address)}/${token}`;

export function parseId(text: string): Id | undefined {
  const [, place = "", token] = /^([^/]+)\/([\w-]{1,64})$/.exec(text) ?? [];
  const address = parseAddress(place);
  return address && { address, token };
}

type Meeting = ServerWritableStream<MeetRequest, Partial<MeetReply>>;

/** Listens until all ranks have met, or for `seconds`. Without a `size`, the first to come decides it. */
export async function host(
  address: Address,
  seconds: number,
  { token = randomUUID(), size: given }: { token?: string; size?: number } = {},
): Promise<Id & { close(): void }> {
  const waiting = new Map<number, Meeting>();
  let isOver = false;

  const objection = ({ rank, size, ports, token: theirs }: MeetRequest): string | undefined => {
    const [expected = given ?? size] = Array.from(waiting.values(), ({ request }) => request.size);
    if (theirs !== token) return "it is for another job or communicator";
    if (rank >= size || size > MAX_RANKS || ports.length === 0 || ports.length > MAX_PORTS)
      return "the request to meet is malformed";
    if (isOver) return "all its ranks have met already";
    if (size !== expected) return `the others expect ${expected} ranks, not ${size}`;
    return waiting.has(rank) ? `it has a rank ${rank} already` : undefined;
  };
  const notify = (size: number): void => {
    const missing = range(size).filter((rank) => !waiting.has(rank));
    if (missing.length > 0) return waiting.forEach((call) => call.write({ missing }));
    const members = range(size).map((rank) => whereaboutsOf(waiting.get(rank)!));
    for (const call of waiting.values()) call.write({ members }, () => call.end());
    isOver = true;
    void sleep(LINGER_MS, undefined, { ref: false }).then(close);
  };
  const listener = await listen(address, services().Rendezvous, {
    Meet(call: Meeting) {
      const { rank, size } = call.request;
      const refusal = objection(call.request);
      if (refusal) return void call.emit("error", statusOf(new PreconditionError(refusal)));
      waiting.set(rank, call);
      call.on("cancelled", () => isOver || (waiting.delete(rank), notify(size)));
      notify(size);
    },
  });
  const timer = seconds < Infinity ? setTimeout(close, seconds * 1000 + LINGER_MS) : undefined;
  function close(): void {
    clearTimeout(timer);
    listener.close();
  }
  return { address: listener.address, token, close };
}

/** The address from which a rank called is one at which it can be reached. */
function whereaboutsOf(call: Meeting): Whereabouts {
  const peer = call.getPeer();
  const { ports, controlPort } = call.request;
  return { host: peer.slice(0, peer.lastIndexOf(":")).replaceAll(/^\[|\]$|^::ffff:/g, ""), ports, controlPort };
}

/** The rendezvous may start later. `role` is the word for a rank. */
export async function meet(
  { address, token }: Id,
  own: Omit<MeetRequest, "token">,
  patience: WaitOptions & { readonly role: string; readonly failure?: FailureSignal },
): Promise<Whereabouts[]> {
  const name = `the rendezvous at ${formatAddress(address)}`;
  const client = connect(address, services().Rendezvous) as RendezvousClient;
  const members = new Deferred<Whereabouts[]>();
  let missing = name;
  /** A rank that met over loopback is on the rendezvous's machine, which need not be this one. */
  const seenFromHere = (member: Whereabouts): Whereabouts =>
    isLoopback(member) ? { ...member, host: address.host } : member;
  const fail = (error: unknown): void => members.reject(errorFrom(name, error));
  const attend = (): void => {
    const call = client.meet({ token, ...own });
    call.on("error", fail);
    call.on("data", (reply: MeetReply) => {
      missing = formatRanks(reply.missing, patience.role);
      if (reply.members.length === own.size) members.resolve(reply.members.map(seenFromHere));
    });
    void members.promise.catch(() => call.cancel());
  };
  whenReady(client, address, attend, fail);
  try {
    return await waitForPeers(patience.failure?.guard(members.promise) ?? members.promise, () => missing, patience);
  } finally {
    members.reject(new Error("gave up"));
    client.close();
  }
}
