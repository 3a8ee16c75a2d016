// The rendezvous, at which the ranks of a new communicator exchange addresses. It is used only at the start, so its host is no single point of failure.

import { randomUUID } from "node:crypto";
import type { ServerWritableStream } from "@grpc/grpc-js";
import { range } from "../compute/index.js";
import { type RankAddress, type RankRegistration, type SentRankDirectory, services } from "../proto/index.js";
import {
  DEFAULT_LEASE_SECONDS,
  errorFrom,
  formatAddress,
  Http2Transport,
  isLoopback,
  listen,
  MAX_THREADS,
  openStream,
  parseAddress,
  PreconditionError,
  statusOf,
} from "../rpc/index.js";
import type { Address } from "../rpc/index.js";
import { type FailureSignal, formatRanks, waitForPeers, type WaitOptions } from "../util/index.js";

/** Each rank has a connection to every other. */
export const MAX_RANKS = 256;
const MAX_PORTS = 1 + MAX_THREADS;
/** The time for the last replies to be sent. */
const LINGER_MS = 1000;

/** Where a communicator's rendezvous listens, and a token that other communicators' ranks do not have. */
export interface UniqueId {
  readonly address: Address;
  readonly token: string;
}

export const formatId = ({ address, token }: UniqueId): string => `${formatAddress(address)}/${token}`;

export function parseId(text: string): UniqueId | undefined {
  const [, hostPort = "", token] = /^([^/]+)\/([\w-]{1,64})$/.exec(text) ?? [];
  const address = parseAddress(hostPort);
  return address && { address, token };
}

type RegisterCall = ServerWritableStream<RankRegistration, SentRankDirectory>;

/** Listens until all ranks have registered, or for `seconds`. Without a `size`, the first to come decides it. */
export async function startRendezvous(
  address: Address,
  seconds: number,
  { token = randomUUID(), size: given }: { token?: string; size?: number } = {},
): Promise<UniqueId & { close(): void }> {
  const waiting = new Map<number, RegisterCall>();
  let isOver = false;

  const checkRegistration = ({ rank, size, ports, token: theirs }: RankRegistration): string | undefined => {
    const [expected = given ?? size] = Array.from(waiting.values(), ({ request }) => request.size);
    if (theirs !== token) return "it is for another job or communicator";
    if (rank >= size || size > MAX_RANKS || ports.length === 0 || ports.length > MAX_PORTS)
      return "the registration is malformed";
    if (isOver) return "all its ranks have joined already";
    if (size !== expected) return `the others expect ${expected} ranks, not ${size}`;
    return waiting.has(rank) ? `it has a rank ${rank} already` : undefined;
  };
  const notify = (size: number): void => {
    const missing = range(size).filter((rank) => !waiting.has(rank));
    if (missing.length > 0) return waiting.forEach((call) => call.write({ missing }));
    const members = range(size).map((rank) => callerAddress(waiting.get(rank)!));
    for (const call of waiting.values()) call.write({ members }, () => call.end());
    isOver = true;
    setTimeout(close, LINGER_MS).unref();
  };
  const listener = await listen(address, services().Rendezvous, {
    Register(call: RegisterCall) {
      const { rank, size } = call.request;
      const refusal = checkRegistration(call.request);
      if (refusal) return void call.emit("error", statusOf(new PreconditionError(refusal)));
      waiting.set(rank, call);
      call.on("cancelled", () => {
        if (!isOver && waiting.delete(rank)) notify(size);
      });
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
function callerAddress(call: RegisterCall): RankAddress {
  const peer = call.getPeer();
  const { ports, controlPort } = call.request;
  return { host: peer.slice(0, peer.lastIndexOf(":")).replaceAll(/^\[|\]$|^::ffff:/g, ""), ports, controlPort };
}

/** Returns the address of every rank. The rendezvous may start later. */
export async function registerRank(
  { address, token }: UniqueId,
  own: Omit<RankRegistration, "token">,
  options: WaitOptions & { readonly role: string; readonly failure?: FailureSignal },
): Promise<RankAddress[]> {
  const name = `the rendezvous at ${formatAddress(address)}`;
  const transport = new Http2Transport({ leaseSeconds: DEFAULT_LEASE_SECONDS });
  let missing = name;
  async function register(): Promise<RankAddress[]> {
    await transport.waitForReady(address);
    const stream = openStream(transport, address, services().Rendezvous.Register);
    await stream.write({ token, ...own });
    stream.rawCall.end();
    for (let reply; (reply = await stream.read());) {
      // A rank that registered over loopback is on the rendezvous's machine, which need not be this one.
      if (reply.members.length === own.size)
        return reply.members.map((member) => (isLoopback(member) ? { ...member, host: address.host } : member));
      missing = formatRanks(reply.missing, options.role);
    }
    throw new Error(`${name} ended before all ranks had joined`);
  }
  const members = register().catch((error: unknown) => Promise.reject(errorFrom(name, error)));
  const guarded = options.failure?.guard(members) ?? members;
  return waitForPeers(guarded, () => missing, options).finally(() => transport.close());
}
