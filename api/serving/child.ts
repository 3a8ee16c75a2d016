// The program of a model's process. It loads the model, and then answers one request at a time.

import { z } from "zod";
import { deviceChoices, openDevice } from "../../compute/index.js";
import { generationSchema } from "../../gradientmachine/index.js";
import { Turns } from "../../rpc/index.js";
import { checked, ServedModel } from "../../trainer/index.js";
import { BusyError, UsageError } from "../errors.js";
import { type Loaded, type LoadRequest, now, type Reply, type Request } from "./messages.js";
import type { Prediction } from "./types.js";

const loadSchema = z.strictObject({
  device: z.enum(deviceChoices).default("cpu"),
  threads: z.int().min(1).max(256).default(1),
  layer: z.string().optional(),
  module: z.string().optional(),
  maxWaitingCalls: z.int().positive().default(4096),
  timeoutMs: z.int().min(1).max(86_400_000).default(60_000),
});

const { beam, temperature, seed, maxLength } = generationSchema.shape;
const predictSchema = z.strictObject({
  generate: z
    .strictObject({
      beam: beam.unwrap(),
      temperature: temperature.unwrap(),
      seed: seed.unwrap(),
      maxLength: maxLength.unwrap(),
    })
    .partial()
    .default({}),
});

/** The caller's event loop waits while it reads a reply, so a model of many classes gets fewer rows at a time. */
const REPLY_VALUES = 2 ** 16;

let model: ServedModel;

async function load({ dir, options }: LoadRequest): Promise<Loaded> {
  const { device: choice, threads, layer, module, ...limits } = checked("loadModel", loadSchema, options);
  const device = await openDevice(choice, { threads });
  model = await ServedModel.load(dir, device, { layer, module });
  const { classes, capacity, labelSize } = model.predictor;
  const batchRows = Math.min(capacity, Math.ceil(REPLY_VALUES / labelSize));
  return { columns: model.columns, classes, device: device.kind, batchRows, ...limits };
}

function answer(request: Request): Promise<Loaded | Prediction[]> {
  if ("dir" in request) return load(request);
  const expectTime = (): void => {
    if (now() > request.deadline) throw new BusyError();
  };
  expectTime();
  const { generate } = checked("predict", predictSchema, request.options);
  const given = Object.fromEntries(Object.entries(generate).filter(([, value]) => value !== undefined));
  return model.predict(request.rows, request.first, given, expectTime);
}

async function replyTo(request: Request): Promise<Reply> {
  try {
    return { id: request.id, result: await answer(request) };
  } catch (error) {
    const kind = error instanceof UsageError ? "usage" : error instanceof BusyError ? "late" : "other";
    return { id: request.id, fault: error instanceof Error ? error.message : String(error), kind };
  }
}

// Ctrl-C and service managers signal every process of a program, which may still want answers while it shuts down.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => {});
process.on("disconnect", () => process.exit());

const turns = new Turns();
// A reply can only fail to be sent if the caller has gone.
process.on(
  "message",
  (request: Request) => void turns.take(async () => process.send!(await replyTo(request), () => {})),
);
