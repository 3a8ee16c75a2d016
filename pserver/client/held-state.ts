// Asks a job's servers for the step that they still hold, after a generation has failed.

import { type HeldStateReply, services } from "../../proto/index.js";
import { type Address, Http2Transport, openStream, toFloats, unaryCall } from "../../rpc/index.js";
import type { StartingPoint } from "../plan.js";

export interface HeldState extends Pick<StartingPoint, "position"> {
  /** The summed cost of the pass so far, and the running statistics end to end. */
  readonly passCost: number;
  readonly statistics: Float32Array;
  /** The norms of the last step, for any server that has its gradient but has not applied it. */
  readonly squaredNorms: Uint8Array;
}

/** Resolves to nothing unless all answer within `seconds`, and have or can reach the same step. */
export async function fetchHeldState(
  servers: readonly Address[],
  run: string,
  seconds: number,
): Promise<HeldState | undefined> {
  const transport = new Http2Transport();
  const ask = (address: Address): Promise<HeldStateReply> =>
    unaryCall(openStream(transport, address, services().ParameterServer.HeldState), seconds, { run });
  const replies = await Promise.all(servers.map(ask)).catch(() => []);
  transport.close();
  if (replies.length === 0 || replies.some(({ shard, shards }, i) => shard !== i || shards !== servers.length))
    return undefined;
  const { step, squaredNorms } = replies.reduce((latest, reply) => (reply.step > latest.step ? reply : latest));
  if (!replies.every((reply) => reply.step === step || (reply.step === step - 1 && reply.hasNextGradient)))
    return undefined;
  const [first] = replies;
  const recoveryState = first.step === step ? first.recoveryState : first.nextRecoveryState;
  if (!recoveryState) return undefined;
  const { pass, batch, cost, statistics } = recoveryState;
  return { position: { step, pass, batch }, passCost: cost, statistics: toFloats(statistics), squaredNorms };
}
