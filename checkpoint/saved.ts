// The two files that hold a run's tensors: the model and the checkpoint. Each is one safetensors file whose metadata
// holds all else that is needed to use it, so replacing it is atomic. A checkpoint may name other files, which are
// written before it.

import { z } from "zod";
import { encodingSchema, streamStateSchema } from "../data/index.js";
import { describeExcess, exceededLimit, type SavedKind, TensorFile, UsageError, writeTensors } from "../files/index.js";
import type { Fence, JsonLimits, TensorReader, TensorSource } from "../files/index.js";
import { jobSchema } from "../job/index.js";
import { searchStateSchema } from "../optimizers/index.js";
import { undoOnFailure } from "../util/index.js";
import { FROZEN_KEY, withFrozen } from "./frozen.js";
import { format1Schema, migrate } from "./migration.js";
import { manifestMetadata, type ShardManifest, withShards } from "./shards.js";
import { widened } from "./weights/floats.js";

const FORMAT_VERSION = 2;
/** A file has the lowest version that describes it, so that earlier releases open all that they can. */
export const QUANTIZED_VERSION = 3;
/** The version of a checkpoint whose frozen tensors are in a file of their own, and of any file with BF16 tensors. */
const FROZEN_VERSION = 4;
export const VERSION_METADATA = { "scull.version": String(FORMAT_VERSION) };

/** A job has at most 100,000 values. An encoding adds few objects, but long lists, such as a vocabulary. */
const METADATA_LIMITS: JsonLimits = { depth: 64, objects: 2 ** 18, lists: 2 ** 20, keys: 2 ** 20, values: 2 ** 24 };
const MAX_SHOWN_ISSUES = 20;

/** A larger file is verified when its values are first read, so that one too large for the device is refused at once. */
export const MAX_EAGER_BYTES = 1 << 28;

/** A state that a run has published. A chain begins with a base, and each delta adds 1 to its `sequence`. */
export const publicationSchema = z.object({
  run: z.string(),
  chain: z.string().regex(/^[\da-f]{8}$/),
  sequence: z.int().min(0),
  step: z.int().min(0),
});
export type Publication = z.output<typeof publicationSchema>;

// The fields with defaults are missing from the files of 0.1 or 0.2.
const modelSchema = z.object({
  job: jobSchema,
  encoding: encodingSchema,
  /** The most tokens in a sequence of the training data. */
  longest: z.int().min(0).default(0),
  /** For each layer and cost that the job defines in code, a digest of its formula. */
  formulas: z.record(z.string(), z.string()).default({}),
  /** Set if the weights began as a Hugging Face checkpoint. */
  pretrained: z
    .object({
      /** The text of its settings' files, by their paths in its folder. */
      files: z.record(z.string(), z.string()),
      /** What holds the weights that are frozen here: that folder, or a run since. Its name is the last part of its path. */
      base: z.object({ name: z.string(), isRun: z.boolean() }),
      /** Whether the weights were imported, and so none has been trained here. */
      isImported: z.boolean().optional(),
    })
    .optional(),
  /** Set if these weights were published while their run went on. */
  publication: publicationSchema.optional(),
});

/** The pass, from 1, with the best score so far, and the digest of the validation data that gave it. */
const bestSchema = z.object({
  pass: z.int().positive(),
  /** Null if it was measured in another way than the run now measures, so that no pass can be compared with it. */
  score: z.number().nullable(),
  digest: z.string(),
  /** How many passes have been validated since. A solver's rejected passes are not. */
  waited: z.int().min(0),
});
export type BestPass = z.output<typeof bestSchema>;

/** The steps and passes done, and the batches done of the next pass. */
export type Position = Readonly<RunMetadata<"checkpoint">["position"]>;

const checkpointSchema = modelSchema.extend({
  /** The run's id, which tells its checkpoints from those of an earlier run in the same folder. */
  run: z.string().default("0"),
  /** The training data's digest. */
  digest: z.string(),
  slices: z.int().positive(),
  position: z.object({
    step: z.int().min(0),
    pass: z.int().min(0),
    batch: z.int().min(0),
    plateaus: z.int().min(0).optional(),
  }),
  /** The summed cost of the batches done of the next pass. JSON writes one that overflowed as null. */
  passCost: z.number().catch(Infinity),
  lossScale: z.array(z.number()).length(2),
  best: bestSchema.optional(),
  solver: z.object({ isConverged: z.boolean(), search: searchStateSchema.optional() }).optional(),
  /** Under `data.follow`: what has been taken, up to and including the pass that is under way. */
  stream: streamStateSchema.optional(),
  /** The steps that `cluster.outer` has taken. */
  outerSteps: z.int().min(0).optional(),
  /** The steps that the tables had taken before step 0. */
  earlierSteps: z.int().min(0).default(0),
  /** How many rows apart validation rows are from training ones, if not as far as `data.window` asks. */
  rowSpan: z.int().positive().optional(),
  /** The clock at which the time of learning-rate schedules is 0. Its parts may be negative. */
  scheduleStart: z.object({ step: z.int(), pass: z.int(), plateaus: z.int().optional() }).default({ step: 0, pass: 0 }),
});

const schemas = { model: modelSchema, checkpoint: checkpointSchema };

export type RunMetadata<K extends SavedKind> = z.output<(typeof schemas)[K]>;

/** A model's tensors, which may come from several files. `path` is the first's. */
export type ModelTensors = TensorReader & Pick<TensorFile, "path">;

export interface SavedFile<K extends SavedKind> {
  readonly metadata: RunMetadata<K>;
  /** A checkpoint's tensors include those of its shards, and its frozen ones. BF16 is read as F32. */
  readonly tensors: ModelTensors;
}

/** The entry of a file's header that holds its metadata. */
export const metadataEntry = <K extends SavedKind>(kind: K, metadata: RunMetadata<K>): Record<string, string> => ({
  [`scull.${kind}`]: JSON.stringify(metadata),
});

/** The other files that hold a checkpoint's tensors. */
export interface CheckpointParts {
  readonly shards?: ShardManifest;
  readonly frozenId?: string;
}

export function save<K extends SavedKind>(
  file: string,
  kind: K,
  metadata: RunMetadata<K>,
  tensors: readonly TensorSource[],
  fence?: Fence,
  { shards, frozenId }: CheckpointParts = {},
): Promise<void> {
  const own = { ...metadataEntry(kind, metadata), ...manifestMetadata(shards) };
  const version = frozenId === undefined ? versionMetadataFor(tensors) : frozenMetadata(frozenId);
  return writeTensors(file, tensors, { ...version, ...own }, fence);
}

export const frozenMetadata = (id: string): Record<string, string> => ({
  "scull.version": String(FROZEN_VERSION),
  [FROZEN_KEY]: id,
});

export const versionMetadataFor = (
  tensors: readonly TensorSource[],
  least = FORMAT_VERSION,
): Record<string, string> => ({
  "scull.version": String(tensors.some(({ dtype }) => dtype === "BF16") ? FROZEN_VERSION : least),
});

export const isKeyTexts = ({ name, dtype }: { name: string; dtype?: string }): boolean =>
  dtype === "U8" && name.endsWith(".ids");

async function readKeyLines(file: TensorReader, tensor: string): Promise<string[]> {
  const text = Buffer.from(await file.slice(tensor, "U8")).toString();
  return text.split("\n").slice(0, -1);
}

export function checkVersion(file: string, { metadata }: TensorReader): void {
  const version = metadata["scull.version"];
  if (Number(version) > FROZEN_VERSION)
    throw new UsageError(`${file}: has format version ${version}, and needs a newer scull`);
}

/** Whether a file is a model or a checkpoint, if it is either. */
export const kindOf = ({ metadata }: TensorReader): SavedKind | undefined =>
  (["model", "checkpoint"] as const).find((kind) => `scull.${kind}` in metadata);

/** Parses a file's metadata, and upgrades it to the present format. */
export async function parseMetadata<K extends SavedKind>(
  file: string,
  tensors: TensorReader,
  kind: K,
): Promise<RunMetadata<K>> {
  checkVersion(file, tensors);
  const refuse = (cause = ""): UsageError => new UsageError(`${file}: is not a scull ${kind}${cause}`);
  function parse<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
    const parsed = schema.safeParse(value);
    if (!parsed.success)
      throw refuse(`\n${z.prettifyError({ issues: parsed.error.issues.slice(0, MAX_SHOWN_ISSUES) })}`);
    return parsed.data;
  }
  const text = tensors.metadata[`scull.${kind}`];
  if (text === undefined) throw refuse();
  const limit = exceededLimit(Buffer.from(text), METADATA_LIMITS);
  if (limit) throw refuse(`: its metadata has ${describeExcess(limit, METADATA_LIMITS)}`);
  let metadata: unknown;
  try {
    metadata = JSON.parse(text);
  } catch (error) {
    throw refuse(`: its metadata is not JSON (${(error as Error).message})`);
  }
  if (tensors.metadata["scull.version"] === "1") {
    const texts = [...tensors.tensors].filter(([name, { dtype }]) => kind === "model" && isKeyTexts({ name, dtype }));
    const lines = await Promise.all(texts.map(([name]) => readKeyLines(tensors, name)));
    const old = parse(format1Schema, metadata);
    try {
      metadata = migrate(old, kind === "model" ? lines.flat() : undefined);
    } catch (error) {
      throw refuse(`: the parts of its metadata do not fit together (${(error as Error).message})`);
    }
  }
  const parsed = parse(schemas[kind], metadata) as RunMetadata<K>;
  const { job, encoding } = parsed;
  const [odd] = Object.entries(job.inputs).find(([name]) => !Object.hasOwn(encoding, name)) ?? [];
  if (odd !== undefined) throw refuse(`: its metadata has no encoding for the input ${odd}`);
  return parsed;
}

/** Reads only the file's header, so the checksum is not verified. */
export async function readMetadata<K extends SavedKind>(file: string, kind: K): Promise<RunMetadata<K>> {
  const tensors = await TensorFile.open(file);
  return parseMetadata(file, tensors, kind).finally(() => tensors.close());
}

/** Adds the tensors of the files that a checkpoint names. If this resolves, closing the result closes all. */
export async function withParts(file: TensorFile, maxEagerBytes: number): Promise<TensorReader> {
  const sharded = await withShards(file, maxEagerBytes);
  return undoOnFailure(withFrozen(file.path, sharded, maxEagerBytes), () => sharded.close());
}

/** Opens a file and verifies its checksum: past `maxEagerBytes`, at the first read. The caller closes `tensors`. */
export async function openSaved<K extends SavedKind>(
  path: string,
  kind: K,
  maxEagerBytes = Infinity,
): Promise<SavedFile<K>> {
  const file = await TensorFile.open(path);
  try {
    checkVersion(path, file);
    await file.verify(maxEagerBytes);
    const metadata = await parseMetadata(path, file, kind);
    // F16 is left to the readers of quantized rows.
    const tensors = widened(path, kind === "model" ? file : await withParts(file, maxEagerBytes), ["BF16"]);
    return { metadata, tensors: Object.assign(tensors, { path }) };
  } catch (error) {
    await file.close();
    throw error;
  }
}
