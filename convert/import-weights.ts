// Makes a run's folder of a job and its weights, with no training and no device.

import {
  adaptInitialState,
  expectedShape,
  initFrom,
  initialValues,
  isHashed,
  rowNumberKeys,
  storedTensor,
  tensorName,
  tensorSpecs,
} from "../checkpoint/index.js";
import type { InitialState, WarmStart } from "../checkpoint/index.js";
import { type Encoding, encodingWithoutData, isHoldOut, loadData } from "../data/index.js";
import { type TensorSource, UsageError } from "../files/index.js";
import type { Constraint, TensorSpec } from "../gradientmachine/index.js";
import { buildJobNetwork, inputRoles, type Job, type JobDocument, loadJob, refuseFaults } from "../job/index.js";
import { checkImportFits, type Imported, type ImportRequest, saveImported } from "./imported.js";
import { rawTensor } from "./raw-tensor.js";

/** What training would have learned of the inputs. Without `longest`, sequences are as long as the job allows. */
interface LearnedInputs {
  readonly encoding: Encoding;
  readonly longest?: number;
  readonly notes: readonly string[];
}

export async function importWeights(jobFile: string, request: ImportRequest): Promise<Imported> {
  const document = await loadJob(jobFile, request.overrides);
  return saveWeights(document, request, (warmStart) => learnInputs(document, warmStart));
}

export async function saveWeights(
  document: JobDocument<Job>,
  request: ImportRequest,
  learn: (warmStart?: WarmStart) => Promise<LearnedInputs>,
): Promise<Imported> {
  const job = document.value;
  const initial = await initFrom(request.file, document);
  try {
    // A checkpoint's weights may be neither the best nor the average, and its tables have weight decay pending.
    if (initial.earlierTables)
      throw new UsageError(`${initial.file}: is a checkpoint; give the model.safetensors of a finished run`);
    const { encoding, longest = longestAllowed(job, initial.warmStart), notes } = await learn(initial.warmStart);
    const network = buildJobNetwork(document, encoding);
    refuseFaults(document, network);
    await checkImportFits(network, request);
    const fitted = await adaptInitialState({ ...initial, notes }, { job, encoding, network });
    const tensors = tensorSpecs(network).flatMap((spec) => savedFor(spec, fitted, job));
    const isImported = initial.warmStart ? initial.warmStart.model.pretrained?.isImported : true;
    const pretrained = fitted.pretrained && { ...fitted.pretrained, isImported };
    await saveImported(request, { job, encoding, longest, formulas: network.formulaDigests, pretrained }, tensors);
    return { notes: fitted.notes };
  } finally {
    await initial.tensors?.close();
  }
}

function longestAllowed({ inputs }: Job, warmStart?: WarmStart): number {
  const lengths = Object.values(inputs).map((input) => ("maxLength" in input && input.maxLength) || 0);
  return Math.max(warmStart?.model.longest ?? 0, ...lengths);
}

async function learnInputs(document: JobDocument<Job>, warmStart?: WarmStart): Promise<LearnedInputs> {
  const { data, inputs, train } = document.value;
  const uses = { ...inputRoles(document.value), pretrained: warmStart?.inputs };
  const assumed = await encodingWithoutData({ data, inputs }, uses);
  if (assumed) {
    const notes = [`${assumed.absence}, so the inputs are as the job and the weights describe them`];
    return { encoding: assumed.encoding, notes };
  }
  // A validation fraction affects the encoding, but validation and test files do not.
  const training =
    data.format === "random"
      ? data
      : { ...data, test: undefined, validation: isHoldOut(data.validation) ? data.validation : undefined };
  const constrain = (encoding: Encoding): Constraint[] => buildJobNetwork(document, encoding).constraints;
  const loaded = await loadData({ data: training, inputs }, { seed: train.seed, uses, constrain });
  await loaded.close();
  return { encoding: loaded.encoding, longest: loaded.train.longest, notes: loaded.notes };
}

/** A tensor's values and, for a hash table, its keys, which by default are the numbers of its rows. */
function savedFor(spec: TensorSpec, initial: InitialState, { train: { seed } }: Job): TensorSource[] {
  const tensors = initial.tensors!;
  const shape = expectedShape(tensors, spec);
  const values = storedTensor({ ...spec, shape }, () => initialValues({ ...spec, shape }, { tensors, seed }));
  if (!isHashed(spec)) return [values];
  const [keys, ids] = ["keys", "ids"].map((part) => tensorName(spec.name, part));
  const numbers = (): Uint32Array[] => [rowNumberKeys({ offset: 0, size: shape[0] }).keys];
  return [
    values,
    tensors.tensors.has(keys)
      ? rawTensor(tensors, keys, "U64")
      : { name: keys, dtype: "U64", shape: [shape[0]], chunks: numbers },
    ...(tensors.tensors.has(ids) ? [rawTensor(tensors, ids, "U8")] : []),
  ];
}
