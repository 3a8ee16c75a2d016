// The pieces of a text that a model's process is generating, held until the program asks for them.

import { Deferred } from "../../util/index.js";
import type { TextPiece } from "./messages.js";
import type { Prediction } from "./types.js";

/** The caller's side of a stream: it gets each piece, and cancels through `signal`. */
export interface StreamListener {
  readonly signal: AbortSignal;
  onPiece(piece: TextPiece): void;
}

/** The work ends when the generator does, or at once when `signal` aborts. */
export async function* streamText(
  generate: (listener: StreamListener) => Promise<Prediction>,
  signal?: AbortSignal,
): AsyncGenerator<string, Prediction, undefined> {
  signal?.throwIfAborted();
  const work = new AbortController();
  const waiting: string[] = [];
  let received = "";
  let isSettled = false;
  let wakeUp = new Deferred<void>();

  function stop(reason?: unknown): void {
    work.abort(reason);
    wakeUp.resolve();
  }
  // A process that replaces one that died begins the text again.
  function onPiece({ offset, text }: TextPiece): void {
    const known = received.slice(offset, offset + text.length);
    if (!text.startsWith(known)) return stop(changedTextError());
    if (text.length === known.length) return;
    waiting.push(text.slice(known.length));
    received += waiting.at(-1)!;
    wakeUp.resolve();
  }
  const onAbort = (): void => stop(signal!.reason);
  function onSettled(): void {
    isSettled = true;
    wakeUp.resolve();
  }

  signal?.addEventListener("abort", onAbort);
  try {
    const result = generate({ signal: work.signal, onPiece });
    result.then(onSettled, onSettled);
    for (;;) {
      work.signal.throwIfAborted();
      if (waiting.length > 0) yield waiting.shift()!;
      else if (isSettled) break;
      else await (wakeUp = new Deferred()).promise;
    }
    const prediction = await result;
    if (prediction.label !== received) throw changedTextError();
    return prediction;
  } finally {
    signal?.removeEventListener("abort", onAbort);
    stop();
  }
}

const changedTextError = (): Error =>
  new Error("the model's process ended during the text, and the one that replaced it generates another");
