// A thread of a Crew.

import { parentPort } from "node:worker_threads";
import type { Request } from "./crew.js";
import { CpuPart } from "./part.js";

type Calls = Record<string, (...inputs: readonly unknown[]) => Promise<Float64Array | undefined>>;

const parts = new Map<number, CpuPart>();

async function answer({ part, call, inputs }: Request): Promise<Float64Array | undefined> {
  if (call !== "open") return (parts.get(part) as unknown as Calls)[call](...inputs);
  parts.set(part, new CpuPart(...(inputs as ConstructorParameters<typeof CpuPart>)));
  return undefined;
}

// A part does its work before it returns, so requests take effect in order. A failure is left unhandled, which ends
// the thread and tells the crew.
parentPort!.on("message", (requests: Request[]) => {
  void Promise.all(requests.map(answer)).then((answers) =>
    parentPort!.postMessage(
      answers,
      answers.flatMap((sums) => (sums ? [sums.buffer as ArrayBuffer] : [])),
    ),
  );
});
