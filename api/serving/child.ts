// The program of a model's process. It loads the model, and then serves one request at a time.

import { setImmediate } from "node:timers/promises";
import { deserialize } from "node:v8";
import { z } from "zod";
import { type Device, deviceChoices, DeviceLostError, openDevice, OutOfMemoryError } from "../../compute/index.js";
import { generationSchema } from "../../gradientmachine/index.js";
import { loadPredictor, MAX_TOP, type Predictor } from "../../inference/index.js";
import { checkOptions } from "../../job/index.js";
import { type CallMessage, SerialQueue } from "../../util/index.js";
import { BusyError, UsageError } from "../errors.js";
import { follow, watchFiles } from "./follow.js";
import { MemoryMonitor } from "./memory-monitor.js";
import { now, REPLACE_ME, timeoutError } from "./messages.js";
import type {
  CancelMessage,
  LoadRequest,
  ModelInfo,
  Notice,
  PieceMessage,
  PredictRequest,
  Request,
} from "./messages.js";
import { serverOptionsShape, tableServersOf } from "./table-servers.js";
import type { Prediction } from "./types.js";

const loadSchema = z.strictObject({
  device: z.enum(deviceChoices).default("cpu"),
  threads: z.int().min(1).max(256).default(1),
  layer: z.string().optional(),
  cost: z.boolean().optional(),
  candidates: z.string().optional(),
  seen: z.string().optional(),
  module: z.string().optional(),
  follow: z.boolean().optional(),
  maxWaitingCalls: z.int().positive().default(4096),
  timeoutMs: z.int().min(1).max(86_400_000).default(60_000),
  releaseAfterMs: z.int().min(1).max(86_400_000).default(30_000),
  ...serverOptionsShape,
});

const { beam, temperature, topK, topP, seed, maxLength } = generationSchema.shape;
const generateSchema = z.strictObject({
  beam: beam.unwrap(),
  temperature: temperature.unwrap(),
  topK: topK.unwrap(),
  topP: topP.unwrap(),
  seed: seed.unwrap(),
  maxLength: maxLength.unwrap(),
});
const predictSchema = z.strictObject({
  generate: generateSchema.partial().default({}),
  top: z.int().min(1).max(MAX_TOP).optional(),
});

/** The caller's event loop waits while it reads a reply, so a model of many classes gets fewer rows at a time. */
const REPLY_VALUES = 2 ** 16;

let model: Predictor;
let monitor: MemoryMonitor;
let timeoutMs: number;
/** The ids of the requests that are neither answered nor cancelled. */
const wanted = new Set<number>();

/** A message can only fail to be sent if the caller has gone. */
const send = (message: CallMessage | Notice | PieceMessage): void => void process.send!(message, () => {});

/** Exits behind the queued requests, so that they fail with the cause. The other servers then free its rows. */
const exitForReplacement = (): void => void queue.run(async () => process.send!(REPLACE_ME, () => process.exit(1)));

const bytesInUse = (device: Device): number => process.memoryUsage.rss() + device.peakBytes;

async function load({ dir, options, upTo }: LoadRequest): Promise<ModelInfo> {
  const settings = checkOptions("loadModel", loadSchema, options);
  const { threads, releaseAfterMs, maxWaitingCalls } = settings;
  const servers = tableServersOf(settings, exitForReplacement);
  const device = await openDevice(settings.device, { threads });
  const haveFilesChanged = await watchFiles([settings.candidates ?? [], settings.seen ?? []].flat());
  // A missing or damaged delta does not fail the load, since `follow` will find it too, and report it.
  const onBrokenChain = settings.follow ? (): void => {} : undefined;
  const { predictor, follower } = await loadPredictor(dir, device, { ...settings, servers, upTo, onBrokenChain });
  model = predictor;
  if (settings.follow) void follow(follower, predictor, queue, send, haveFilesChanged);
  monitor = new MemoryMonitor(
    () => bytesInUse(device),
    releaseAfterMs,
    () => send(REPLACE_ME),
  );
  timeoutMs = settings.timeoutMs;
  const { columns, joinedColumns, classes, heads, capacity, outputSize } = model;
  const batchRows = Math.min(capacity, Math.ceil(REPLY_VALUES / (settings.candidates ? MAX_TOP / 5 : outputSize)));
  const { step, sequence } = follower.publication ?? {};
  return {
    columns,
    joinedColumns,
    classes,
    heads,
    step,
    sequence,
    device: device.kind,
    batchRows,
    maxWaitingCalls,
    timeoutMs,
  };
}

/** Sends the pieces of one row's text. */
function createPieceSender(pieceOf: number): (pieces: readonly string[]) => Promise<void> {
  let offset = 0;
  return async ([text]) => {
    send({ pieceOf, offset, text });
    offset += text.length;
    // A small model would otherwise never read the message that cancels it.
    await setImmediate();
    checkWanted(pieceOf);
  };
}

function checkWanted(id: number): void {
  if (!wanted.has(id)) throw new Error("the call was cancelled");
}

async function predict(request: PredictRequest, { id, deadline }: Request): Promise<Prediction[]> {
  const { rows, first, options, isStreamed } = request;
  const checkDeadline = (): void => {
    checkWanted(id);
    if (now() > deadline) throw timeoutError(timeoutMs);
  };
  const onBatch = (length: number): void => {
    checkDeadline();
    monitor.record(length);
  };
  checkDeadline();
  const { generate, top } = checkOptions(isStreamed ? "stream" : "predict", predictSchema, options);
  const given = Object.fromEntries(Object.entries(generate).filter(([, value]) => value !== undefined));
  const onText = isStreamed ? createPieceSender(id) : undefined;
  try {
    return await model.predictRecords(rows, first, { generate: given, top }, { onBatch, onText });
  } catch (error) {
    // A lost device can compute nothing more, and one that is out of memory keeps what it had allocated until then.
    if (error instanceof DeviceLostError || error instanceof OutOfMemoryError) send(REPLACE_ME);
    throw error;
  } finally {
    monitor.finishCall();
  }
}

async function replyTo(message: Request): Promise<CallMessage> {
  const { id, body } = message;
  try {
    const request = deserialize(body) as LoadRequest | PredictRequest;
    return { id, value: await ("dir" in request ? load(request) : predict(request, message)) };
  } catch (error) {
    const { name } = [UsageError, BusyError].find((type) => error instanceof type) ?? Error;
    return { id, error: { name, message: error instanceof Error ? error.message : String(error) } };
  } finally {
    wanted.delete(id);
  }
}

// Ctrl-C and service managers signal every process of a program, which may still want answers while it shuts down.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => {});
process.on("disconnect", () => process.exit());

const queue = new SerialQueue();
process.on("message", (message: Request | CancelMessage) => {
  if ("cancel" in message) return void wanted.delete(message.cancel);
  wanted.add(message.id);
  void queue.run(async () => send(await replyTo(message)));
});
