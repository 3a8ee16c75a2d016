// gRPC's callbacks and streams as promises.

import type { Writable } from "node:stream";
import type { sendUnaryData, ServiceError, StatusObject } from "@grpc/grpc-js";
import { grpc } from "./library.js";

/** A call that was turned away and changed nothing. */
export class Refusal extends Error {
  override readonly name = "Refusal";
}

/** How a handler's error reaches its caller. */
export function statusOf(error: unknown): Pick<StatusObject, "code" | "details"> {
  const { status } = grpc();
  return {
    code: error instanceof Refusal ? status.FAILED_PRECONDITION : status.ABORTED,
    details: (error as Error).message,
  };
}

/** The error that a handler threw, or one that blames `peer` if the call never reached a handler's end. */
export function errorFrom(peer: string, error: unknown): Error {
  const { status } = grpc();
  const { code, details } = error as Partial<ServiceError>;
  if (details === undefined) return error as Error;
  if (code === status.FAILED_PRECONDITION) return new Refusal(`${peer} refused: ${details}`);
  if (code === status.ABORTED) return new Error(details);
  return new Error(`${peer} ${code === status.DEADLINE_EXCEEDED ? "did not answer in time" : `was lost (${details})`}`);
}

/** A handler with one reply. */
export function replying<Call, Reply>(
  handle: (call: Call) => Promise<Reply>,
): (call: Call, reply: sendUnaryData<Reply>) => void {
  return (call, reply) =>
    void handle(call).then(
      (value) => reply(null, value),
      (error: unknown) => reply(statusOf(error)),
    );
}

/** A handler with a stream of replies. */
export function streaming<Call extends Writable>(
  handle: (call: Call) => Promise<AsyncIterable<unknown>>,
): (call: Call) => void {
  return (call) =>
    void handle(call)
      .then((replies) => send(call, replies))
      .catch((error: unknown) => call.emit("error", statusOf(error)));
}

/** Writes each message once the last has been taken, so that a slow reader holds the sender back, then ends. */
export async function send(stream: Writable, messages: AsyncIterable<unknown>): Promise<void> {
  for await (const message of messages) await new Promise((taken) => stream.write(message, taken));
  stream.end();
}

/** The reply to the call that `start` makes. */
export function replyTo<Reply>(start: (done: (error: Error | null, reply?: Reply) => void) => unknown): Promise<Reply> {
  return new Promise((resolve, reject) => start((error, reply) => (error ? reject(error) : resolve(reply!))));
}
