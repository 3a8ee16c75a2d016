// Starts a server for a run's model, and stops it without losing a request.

import { setTimeout } from "node:timers/promises";
import { type LoadedModel, loadModel, type LoadOptions, type ModelEvent } from "../api/index.js";
import type { Address } from "../rpc/index.js";
import { withTimeout } from "../util/index.js";
import { createGrpcServer } from "./grpc.js";
import { createHttpServer } from "./http.js";
import { listen } from "./listener.js";
import { Metrics } from "./metrics.js";
import { ServedModel, type ServingOptions } from "./served-model.js";
import { type ModelTraits, readTraits } from "./traits.js";

/** The wait for the model to stop. It is short, since all connections have closed by then. */
const DISPOSAL_MS = 2000;

export interface ServeOptions extends Omit<ServingOptions, "searches" | "onNote"> {
  readonly address: Address;
  readonly load: LoadOptions;
  readonly maxBodyBytes: number;
  readonly onEvent: (event: ModelEvent) => void;
}

export interface RunningServer {
  /** With the port that the system chose, if 0 was asked for. */
  readonly address: Address;
  readonly device: LoadedModel["device"];
  /** Reports that it is not ready, and answers for `delayMs` more. Then it finishes its requests, and frees the model. */
  stop(delayMs: number): Promise<void>;
}

/** The port opens only once the model can answer. */
export async function startServer(dir: string, options: ServeOptions): Promise<RunningServer> {
  const { address, load, timeoutMs, maxBodyBytes } = options;
  const metrics = new Metrics();
  const searches = load.candidates !== undefined;
  const describe = (): Promise<ModelTraits> => readTraits(dir, load);
  let served: ServedModel | undefined;
  const onEvent = (event: ModelEvent): void => {
    if (event.event === "updated") served?.refreshTraits(describe);
    metrics.countEvent(event.event);
    options.onEvent(event);
  };
  const onNote = (message: string): void => onEvent({ event: "note", message });
  // The batcher limits what waits, in rows.
  const model = await loadModel(dir, { ...load, onEvent, timeoutMs, maxWaitingCalls: Number.MAX_SAFE_INTEGER });
  try {
    served = new ServedModel(model, await describe(), metrics, { ...options, searches, onNote });
    const limits = { credentials: address.credentials, maxBodyBytes, timeoutMs };
    const grpc = createGrpcServer(served, limits);
    const listener = await listen(address, await createHttpServer(served, limits), grpc);
    return {
      address: { ...address, port: listener.port },
      device: model.device,
      async stop(delayMs) {
        served!.isReady = false;
        grpc.reportNotServing();
        await setTimeout(delayMs);
        if (!(await listener.drain(timeoutMs))) onNote(`Closed the connections still open after ${timeoutMs / 1000} s`);
        await withTimeout(model.dispose(), DISPOSAL_MS);
      },
    };
  } catch (error) {
    await model.dispose();
    throw error;
  }
}
