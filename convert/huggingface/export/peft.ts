// A checkpoint's changes from its base, as PEFT saves a LoRA adapter.

import { computedTensor, type LazyTensor, readValues } from "../../../checkpoint/index.js";
import { UsageError } from "../../../files/index.js";
import { isWithin } from "../../../gradientmachine/index.js";
import type { Job } from "../../../job/index.js";
import type { Checkpoint, StoredTensor } from "./checkpoint.js";

export interface PeftAdapter {
  readonly config: object;
  readonly tensors: ReadonlyMap<string, LazyTensor>;
}

const PREFIX = "base_model.model.";

const moduleOf = (tensor: string): string => tensor.slice(0, tensor.lastIndexOf("."));
const lastPartOf = (module: string): string => module.slice(module.lastIndexOf(".") + 1);
const distinct = (names: readonly string[]): string[] => [...new Set(names)];

export function toPeftAdapter(checkpoint: Checkpoint, { lora }: Job, base: string): PeftAdapter {
  const all = [...checkpoint.tensors];
  const saved = modulesToSave(checkpoint);
  const isSaved = (name: string): boolean => saved.some((module) => isWithin(name, module));
  const adapted = all.filter(([name, { adapters }]) => adapters.length > 0 && !isSaved(name));
  if (!lora || adapted.length === 0)
    throw new UsageError("it has no LoRA adapter on a module that is otherwise frozen; export it without --adapter");

  // One of GPT-2's modules may have several As, which are stacked. PEFT has one rank, so the others' are padded.
  const stacked = Math.max(...adapted.map(([, tensor]) => namesOfA(tensor).length));
  const tensors = new Map(all.flatMap(([name, { values }]) => (isSaved(name) ? [[PREFIX + name, values]] : [])));
  for (const [name, tensor] of adapted)
    for (const [matrix, values] of Object.entries(matricesOf(tensor, lora.rank, stacked)))
      tensors.set(`${PREFIX}${moduleOf(name)}.${matrix}.weight`, values);
  const config = {
    peft_type: "LORA",
    task_type: taskOf(checkpoint),
    base_model_name_or_path: base,
    r: stacked * lora.rank,
    lora_alpha: stacked * (lora.alpha ?? lora.rank),
    lora_dropout: lora.dropout,
    bias: "none",
    fan_in_fan_out: adapted.some(([, { isTransposed }]) => isTransposed),
    target_modules: shortened(
      adapted.map(([name]) => moduleOf(name)),
      all.map(([name]) => moduleOf(name)),
    ),
    modules_to_save: saved.length > 0 ? saved : null,
    inference_mode: true,
  };
  return { config, tensors };
}

/** PEFT has no task for images. */
function taskOf({ head, original }: Checkpoint): string | null {
  if (original.body.input.name === "image") return null;
  return { classes: "SEQ_CLS", numbers: "SEQ_CLS", vectors: "FEATURE_EXTRACTION", nextToken: "CAUSAL_LM" }[head.type];
}

/** PEFT copies every module whose name ends as a listed one does, with all that is in it, and expects all their tensors. */
function modulesToSave({ tensors }: Checkpoint): string[] {
  const changed = [...tensors].flatMap(([name, { isChanged }]) => (isChanged ? moduleOf(name) : []));
  const modules = distinct([...tensors.keys()].map(moduleOf)).filter((one) => changed.some((end) => one.endsWith(end)));
  return modules.filter((module) => !modules.some((outer) => outer !== module && isWithin(module, outer)));
}

/** A last part, such as `q_proj`, stands for all the modules that have it. */
function shortened(targets: readonly string[], modules: readonly string[]): string[] {
  const isWhole = (part: string): boolean => modules.every((one) => lastPartOf(one) !== part || targets.includes(one));
  return distinct(targets.map((target) => (isWhole(lastPartOf(target)) ? lastPartOf(target) : target)));
}

const namesOfA = ({ adapters }: StoredTensor): string[] => distinct(adapters.map(({ nameOfA }) => nameOfA));

/** One A and one B, of `stacked` times the rank, whose product is that of all the tensor's adapters. */
function matricesOf(tensor: StoredTensor, rank: number, stacked: number): Record<"lora_A" | "lora_B", LazyTensor> {
  const { values, isTransposed, adapters } = tensor;
  const [outputs, inputs] = isTransposed ? values.shape.toReversed() : values.shape;
  const total = stacked * rank;
  const placed = adapters.map((adapter) => ({ ...adapter, start: rank * namesOfA(tensor).indexOf(adapter.nameOfA) }));
  async function computeA(): Promise<Float32Array> {
    const whole = new Float32Array(total * inputs);
    for (const { a, start } of placed) whole.set(await readValues(a), start * inputs);
    return whole;
  }
  async function computeB(): Promise<Float32Array> {
    const whole = new Float32Array(outputs * total);
    for (const { b, start, firstRow, rows } of placed) {
      const own = await readValues(b);
      for (let row = 0; row < rows; row++)
        whole.set(own.subarray(row * rank, (row + 1) * rank), (firstRow + row) * total + start);
    }
    return whole;
  }
  return { lora_A: computedTensor([total, inputs], computeA), lora_B: computedTensor([outputs, total], computeB) };
}
