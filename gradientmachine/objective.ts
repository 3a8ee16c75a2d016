// A cost bound to its layers and its label. It is a weighted sum divided by a total that the host knows before
// backward, so that slices only have to add.

import * as t from "../compute/index.js";
import { plural } from "../util/index.js";
import type { JointAugmentation, CropTarget } from "./joint-augmentation.js";
import { hasTypes, isOneId, isSequence, NO_ID } from "./batch.js";
import type { Batch, Constraint, InputSpec, Sequences } from "./batch.js";
import {
  type Cost,
  type CostContext,
  costOf,
  type CostOptions,
  type CostOutput,
  labelOf,
  pick,
} from "./costs/index.js";
import { expectOneOf, ModelError, type Path, type Refuse, refuseAt } from "./errors.js";
import type { Graph } from "./graph.js";
import { centreOf } from "./layers/window.js";
import { MaskLabel } from "./mask-label.js";
import { channelsLast, describeRow, flattenRows, type Items, perRow, type Value } from "./rows.js";
import { needsDoubles, type Scaling, scalingOf } from "./scaling.js";
import { leavesTokensOut, scoredIds, scoredMask, skipsFirst, rowValuesOf } from "./scored-tokens.js";
import { undoTransformInGraph } from "./transform.js";
import type { Wiring } from "./wiring.js";

/** A cost's output, with the items that it has a row for. */
export type ObjectiveOutput = CostOutput & {
  readonly items: Items;
  /** Set if `output` is too coarse in float32: the scaling that the host should undo on the `estimates`, in doubles. */
  readonly hostScaling?: Scaling;
};

const KINDS = {
  class: "a class input",
  dense: "a dense input (or classes with `multiple`)",
  either: "a class or a dense input",
  item: "an input of one id for each row or token",
  ids: "ids or text",
  sparse: "a sparse input, which only an fc layer reads",
};

export class Objective {
  readonly name: string;
  readonly cost: Cost;
  readonly labelName: string;
  readonly label: InputSpec;
  /** The label's classes, or its values after any crop. */
  readonly size: number;
  /** The scaling of each of the label's values, if they are scaled. */
  readonly scaling?: Scaling;
  readonly layers: readonly string[];
  /** Set if the label has a class for each pixel. */
  readonly mask?: MaskLabel;
  readonly #classWeights?: readonly number[];
  readonly #refuse: Refuse;
  /** Set if the label moves with an augmented image. */
  readonly #follower?: CropTarget;

  constructor(
    readonly options: CostOptions,
    readonly path: Path,
    private readonly inputs: Readonly<Record<string, InputSpec>>,
    private readonly wiring: Wiring,
    private readonly augmentation: JointAugmentation,
  ) {
    const { type, rowWeight, input = wiring.nodes.at(-1)!.name } = options;
    const label = (this.labelName = labelOf(options));
    const labelKey = "item" in options ? "item" : "label";
    const refuse: Refuse = (this.#refuse = refuseAt(...path));
    this.name = options.name ?? ("definition" in options ? options.definition : type);
    this.cost = costOf(options);
    this.label = inputs[expectOneOf([...path, labelKey], label, Object.keys(inputs), "an input")];
    this.layers = [input].flat().map((name) => expectOneOf([...path, "input"], name, wiring.names, "a layer"));
    const { inputs: roles = ["layer"] } = this.cost;
    if (this.layers.length !== roles.length)
      refuse("input", `expected [${roles.join(", ")}], found ${this.layers.length}`);

    const spec = this.label;
    const mismatch = `expected ${KINDS[this.cost.label]} for ${type}, found ${KINDS[spec.type]}`;
    if (spec.type === "sparse") refuse(labelKey, mismatch);
    const maskClasses = spec.type === "dense" ? spec.maskClasses?.length : undefined;
    const isClass = isOneId(spec) && !(spec.type === "ids" && spec.keyColumns);
    const accepts = { class: isClass, dense: spec.type === "dense", either: isClass || spec.type === "dense" };
    if (!(maskClasses ? this.cost.takesMasks : { ...accepts, item: isOneId(spec) }[this.cost.label]))
      refuse(labelKey, maskClasses ? `${type} cannot score a mask; use crossEntropy` : mismatch);
    if (hasTypes(spec) && (this.cost.perSequence || this.cost.label === "item"))
      refuse(labelKey, `${type} scores whole sequences, so expected an input with no pair or completion`);
    if (skipsFirst(options) && !isSequence(spec))
      refuse("skipFirst", `expected a sequence, but ${label} has one class a row`);
    // A mask is predicted by a channel for each class.
    const predicted = spec.type === "dense" && (maskClasses ? spec.shape.with(0, maskClasses) : spec.shape);
    this.#follower = predicted ? augmentation.alignLabel(label, predicted, this.layers[0]) : undefined;
    const windows = augmentation.cropsOf(this.#follower).map(({ window }) => window);
    const whole = spec.type === "dense" ? t.product(spec.shape) : spec.type === "class" ? spec.classes : spec.below;
    this.size =
      maskClasses ?? windows.reduce((count, { image, size }) => (count / t.product(image)) * t.product(size), whole);
    const scaling = scalingOf(spec);
    this.scaling = scaling && {
      scale: windows.reduce(centreOf, scaling.scale),
      transform: scaling.transform,
      offset: windows.reduce(centreOf, scaling.offset),
    };
    if (isClass && this.size < 2) refuse("label", `expected at least 2 classes, but ${this.#labelText}`);

    this.#classWeights = "classWeights" in options ? options.classWeights : undefined;
    if (this.#classWeights && this.#classWeights.length !== this.size)
      refuse("classWeights", `expected ${this.size}, since ${this.#labelText}, found ${this.#classWeights.length}`);
    if (predicted && maskClasses)
      this.mask = new MaskLabel([predicted[1], predicted[2]], windows, maskClasses, this.#classWeights);
    const weights =
      rowWeight === undefined
        ? undefined
        : inputs[expectOneOf([...path, "rowWeight"], rowWeight, Object.keys(inputs), "an input")];
    if (weights && (weights.type !== "dense" || weights.sequence || t.product(weights.shape) !== 1))
      refuse("rowWeight", "expected a dense input of one value a row");
  }

  /** The inputs that its loss needs besides the model's output. */
  get targets(): string[] {
    const { rowWeight } = this.options;
    return rowWeight === undefined ? [this.labelName] : [this.labelName, rowWeight];
  }

  /** Whether `weightOf` may be other than 1. */
  get hasRowWeights(): boolean {
    return this.options.rowWeight !== undefined || this.isOptional;
  }

  /** Whether the total is other than the number of rows. */
  get weighsRows(): boolean {
    return this.#countsTokens || this.#classWeights !== undefined || this.hasRowWeights || this.mask !== undefined;
  }

  /** The label's scaling, if undoing it is all that turns the layer's output into the prediction. */
  get outputScaling(): Scaling | undefined {
    return this.cost.regresses?.(this.options) ? this.scaling : undefined;
  }

  /** The names of a dense label's values, if each has one. */
  get columns(): readonly string[] | undefined {
    return this.label.type === "dense" ? this.label.columns : undefined;
  }

  get classNames(): readonly string[] | undefined {
    const { label } = this;
    return label.type === "class" ? label.names : label.type === "dense" ? label.maskClasses : undefined;
  }

  get isOfClasses(): boolean {
    return this.label.type !== "dense" || this.mask !== undefined;
  }

  /** The cost and its label, in words, for messages. */
  get summary(): string {
    const limit = this.mask ? ", which only iou, accuracy, precision, recall and f1 score" : "";
    return `the cost is ${this.options.type}, and ${this.#labelText}${limit}`;
  }

  /** For the first `rows` of a label that is not scored throughout: 1 for each token that is, and 0 for the others. */
  scoredTokensIn(values: Batch["values"], rows: number): t.HostArray | undefined {
    if (!leavesTokensOut(this.label, this.options)) return undefined;
    const labels = values[this.labelName] as Sequences;
    return Uint32Array.from(
      t.range(rows).flatMap((row) => scoredMask(this.label, this.options, rowValuesOf(labels, row))),
    );
  }

  get #countsTokens(): boolean {
    return isSequence(this.label) && this.cost.perSequence !== "rows";
  }

  get #labelText(): string {
    const size = this.isOfClasses ? plural(this.size, "class", "classes") : plural(this.size, "value");
    if (this.mask) return `${this.labelName} is a mask of ${size}`;
    if (this.cost.label === "item") return `${this.labelName} holds items`;
    return `${this.labelName} has ${size}${this.#follower ? " in its crop" : ""}`;
  }

  /** Builds the cost's formula on its layers' outputs. Only its `loss` needs a label. */
  build(graph: Graph): ObjectiveOutput {
    const { type } = this.options;
    const given = this.layers.map((name) => graph.value(name));
    const values = graph.broadcastToTokens(given, `${type} compares them`);
    const [{ items }] = values;
    this.#checkItems(items);
    return t.labelled(`the cost ${this.name}`, () => {
      const scored = this.mask ? [this.#byPixel(values[0], this.mask)] : values;
      const outputs = scored.map(({ tensor }) => flattenRows(tensor));
      const context = graph.createContext(this.name, this.path, scored);
      const costContext: CostContext = {
        ...context,
        size: this.size,
        isOfClasses: this.isOfClasses,
        isRanked: this.label.type === "ids" && this.label.isRanked === true,
        draw: (count, draw) => graph.feed.draw(context.key, count, draw),
        itemStatistics: () => graph.feed.itemStatistics(this.labelName),
        expectLabelSize: (size) =>
          size === this.size || this.#refuse("type", `${type} cannot be used here: ${this.#labelText}`),
        expectSize: (size, besides) => {
          const wrong = outputs.findIndex(({ shape }) => shape[1] !== size);
          if (wrong < 0) return;
          const why = besides ? `${this.#labelText} besides ${besides}` : this.#labelText;
          const message = `expected an output of [${size}]${this.mask ? " at each pixel" : ""} for ${type}, since ${why}, found ${describeRow(outputs[wrong])}`;
          const { path, options } = this.wiring.nodeOf(this.layers[wrong]);
          // Other layers have no `size`, or mean their window by it.
          throw new ModelError(options.type === "fc" ? [...path, "size"] : path, message);
        },
      };
      const result = this.cost.build(outputs, costContext, this.options);
      const constant = (row: readonly number[]): t.Tensor => graph.feed.constant([1, row.length], (i) => row[i]);
      if (this.mask) return { ...this.mask.byImage(result, constant), items };
      return { ...result, ...this.#inOwnUnits(result, graph), items };
    });
  }

  labelIn(graph: Graph): Value {
    const label = graph.value(this.labelName);
    const flat = flattenRows(label.tensor);
    if (!this.#follower) return { ...label, tensor: flat };
    const { image } = this.#follower;
    const images = channelsLast(t.reshape(flat, [flat.shape[0], flat.shape[1] / t.product(image), ...image]));
    const { tensor } = graph.applyCrops({ ...label, tensor: images }, this.augmentation.cropsOf(this.#follower));
    return { ...label, tensor: flattenRows(tensor) };
  }

  /** Each item's weighted loss, [items, 1], which is zero for padding. */
  losses(graph: Graph, { items, ...result }: ObjectiveOutput): t.Tensor {
    return t.labelled(`the cost ${this.name}`, () => {
      const label = this.labelIn(graph);
      const classWeights = this.#classWeights;
      const { rowWeight } = this.options;
      let losses = result.loss(label);
      if (classWeights && !this.mask) {
        const weights = graph.feed.constant([1, this.size], (i) => classWeights[i]);
        losses = t.mul(losses, pick(weights, label.tensor));
      }
      if (rowWeight !== undefined) {
        const [, weights] = graph.broadcastToTokens([{ tensor: losses, items }, graph.value(rowWeight)], "");
        losses = t.mul(losses, t.reshape(weights.tensor, losses.shape));
      }
      if (label.isPresent) losses = t.where(label.isPresent, losses, 0);
      if (skipsFirst(this.options)) losses = t.where(items.sequence!.isFirst, 0, losses);
      return t.where(perRow(items.validMask, losses), losses, 0);
    });
  }

  /** What the summed losses of some `rows` of `values` are divided by. */
  total(values: Batch["values"], rows: Iterable<number>, isTraining = false): number {
    const labels = values[this.labelName];
    const classWeights = this.#classWeights;
    const weighItems = (row: number): number => {
      if (this.mask) return this.mask.total(labels as t.HostArray, row, isTraining);
      if (!this.#countsTokens) return classWeights?.[(labels as t.HostArray)[row]] ?? 1;
      const words = rowValuesOf(labels as Sequences, row);
      const tokens = words.length / (labels as Sequences).width;
      if (this.cost.label === "item") return Math.max(0, tokens - 1);
      if (this.label.type === "dense") return tokens;
      const ids = scoredIds(this.label, this.options, words);
      return classWeights ? t.sumOf(Array.from(ids, (id) => classWeights[id])) : ids.length;
    };
    let total = 0;
    for (const row of rows) total += this.weightOf(values, row) * weighItems(row);
    return total;
  }

  /** Whether a row may lack its label. */
  get isOptional(): boolean {
    return "optional" in this.label && this.label.optional === true;
  }

  /** A row's `rowWeight`, by default 1, or 0 if it lacks its label. */
  weightOf(values: Batch["values"], row: number): number {
    if (this.isOptional) {
      const labels = values[this.labelName] as t.HostArray;
      if (this.label.type === "class" ? labels[row] === NO_ID : Number.isNaN(labels[row * this.size])) return 0;
    }
    const { rowWeight } = this.options;
    const spec = rowWeight === undefined ? undefined : this.inputs[rowWeight];
    return spec?.type === "dense" ? (values[rowWeight!] as t.HostArray)[row] / spec.divideBy : 1;
  }

  /** How many rows of the full data a row of the training files stands for, if those have only some of the negatives. */
  get samplingWeightOf(): ((values: Batch["values"], row: number) => number) | undefined {
    const kept = "negativesKept" in this.options ? this.options.negativesKept : undefined;
    if (kept === undefined) return undefined;
    return (values, row) => ((values[this.labelName] as t.HostArray)[row] === 0 ? 1 / kept : 1);
  }

  constraints({ sequence }: Items): Constraint[] {
    const { type, rowWeight } = this.options;
    const input = this.labelName;
    const why = `the label of ${type}`;
    const found: Constraint[] =
      this.label.type === "ids" && this.cost.label !== "item" ? [{ input, below: this.size, why }] : [];
    const { labelsUpTo } = this.cost;
    if (labelsUpTo !== undefined && this.label.type === "dense")
      found.push({ input, atLeast: 0, atMost: labelsUpTo * this.label.divideBy, why });
    if (rowWeight !== undefined) found.push({ input: rowWeight, atLeast: 0, why: "a row's weight" });
    if (!sequence || sequence.input === input) return found;
    return [
      ...found,
      this.cost.aligns ? { input, alignsWithin: sequence.input, why } : { input, sameLengthAs: sequence.input, why },
    ];
  }

  #byPixel(output: Value, mask: MaskLabel): Value {
    if (mask.fits(output.tensor)) return mask.byPixel(output);
    const expected = `an image of ${mask.size.join(" × ")}, as ${this.labelName} is${this.#follower ? " in its crop" : ""}`;
    const message = `expected ${expected}, found ${describeRow(output.tensor)}; a bilinearResize changes an image's size`;
    throw new ModelError(this.wiring.nodeOf(this.layers[0]).path, message);
  }

  #inOwnUnits({ estimates }: CostOutput, { feed }: Graph): Partial<ObjectiveOutput> {
    if (!estimates || !this.scaling) return {};
    const { scale, offset, transform } = this.scaling;
    const [scales, offsets] = [scale, offset].map((numbers) => feed.constant([this.size], (i) => numbers[i]));
    const output = t.add(t.mul(estimates, scales), offsets);
    return {
      output: transform ? undoTransformInGraph(transform, output, feed.constant.bind(feed)) : output,
      hostScaling: needsDoubles(this.scaling) ? this.scaling : undefined,
    };
  }

  #checkItems({ sequence }: Items): void {
    const { type } = this.options;
    const label = this.labelName;
    if ((sequence ?? this.mask) && this.samplingWeightOf)
      this.#refuse("negativesKept", `expected a label for each row, found a ${sequence ? "sequence" : "mask"}`);
    if (this.cost.perSequence && !isSequence(this.label))
      this.#refuse("label", `expected a sequence for ${type}; give ${label} \`sequence: true\``);
    if (isSequence(this.label) === (sequence !== undefined) && !sequence?.isFixed) return;
    if (sequence?.isFixed && isSequence(this.label))
      this.#refuse("label", `expected a label for each row, since the tokens are those of layer ${sequence.input}`);
    const message = sequence
      ? `expected an output for each row, as ${label} is, found a sequence; add a sequencePool`
      : `expected an output for each token, since ${label} is a sequence, found one for each row`;
    throw new ModelError(this.wiring.nodeOf(this.layers[0]).path, message);
  }
}
