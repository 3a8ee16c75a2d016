// Keeps masks and other inputs aligned with an augmented image. A label, or an input that a later layer joins with the
// image, gets the same random crop and flip as the `augment` layer gives the image.

import { isDeepStrictEqual } from "node:util";
import * as t from "../compute/index.js";
import { ModelError } from "./errors.js";
import { eachAxis } from "./layers/common.js";
import { alignedWith, type CropWindow, resized, windowOf } from "./layers/window.js";
import type { Value } from "./rows.js";
import { type LayerNode, layerNodesIn, type Wiring } from "./wiring.js";

/** A crop window, in its image's pixels, and the augment layer whose random numbers place it. */
export interface Crop {
  readonly layer: string;
  readonly window: CropWindow;
}

/** An image or a mask that gets the crops and flips of these augment layers, in order. */
export interface CropTarget {
  readonly image: t.Pair;
  readonly layers: readonly string[];
}

/** The value of a layer or an input in a graph that is never run. */
type Probe = (name: string, augmentation: JointAugmentation) => Value;

const sizeOf = ({ tensor: { shape } }: Value): t.Pair | undefined =>
  shape.length === 4 && shape[1] * shape[2] > 1 ? [shape[1], shape[2]] : undefined;

const isInProportion = (a: t.Pair, b: t.Pair): boolean => a[0] * b[1] === a[1] * b[0];

const show = (size: t.Shape): string => size.join(" × ");

export class JointAugmentation {
  /** The inputs that cannot be aligned. They are left uncropped, so that such a saved model still opens. */
  readonly faults: ModelError[] = [];
  readonly #nodes: ReadonlyMap<string, LayerNode>;
  /** By layer, the augment layers that its pixels have passed through, in order. */
  readonly #augmentsApplied = new Map<string, readonly string[]>();
  /** The layers that join differently augmented images. */
  readonly #mixed = new Set<string>();
  /** The windows of the augment layers that something follows. */
  #windows = new Map<string, CropWindow>();
  /** The followers, by reading layer and source. An augment layer that copies another is its own source. */
  #followers = new Map<string, ReadonlyMap<string, CropTarget>>();

  constructor(
    private readonly wiring: Wiring,
    private readonly probe: Probe,
  ) {
    this.#nodes = new Map(wiring.nodes.flatMap(layerNodesIn).map((node) => [node.name, node]));
    for (const node of this.#nodes.values()) this.#visit(node);
  }

  /** The crops that `source` gets before `layer` reads it. */
  cropsInto(layer: string, source: string): Crop[] {
    return this.cropsOf(this.#followers.get(layer)?.get(source));
  }

  /** The crop that replaces the formula of an aligned augment layer. */
  cropOf(layer: string): Crop | undefined {
    const window = this.#windows.get(layer);
    return this.cropsInto(layer, layer).at(0) ?? (window && { layer, window });
  }

  cropsOf(follower?: CropTarget): Crop[] {
    let image = follower?.image;
    return (follower?.layers ?? []).map((layer) => {
      const window = resized(this.#windows.get(layer)!, image!)!;
      image = window.size;
      return { layer, window };
    });
  }

  /** Makes a dense label follow the image behind `output`, if its `shape` shows it to be a mask. */
  alignLabel(label: string, shape: t.Shape, output: string): CropTarget | undefined {
    const layers = this.#augmentsOf(output);
    const image = layers.length > 0 ? this.#pixelsOf(label, shape, output, layers) : undefined;
    if (!image) return undefined;
    if (this.#mixed.has(output))
      return this.#refuse(layers[0], label, `layer ${output} reads images that are augmented in different ways`);
    const earlier = new Map(this.#windows);
    const follower = { image, layers };
    let reason = this.#fitWindows(label, follower);
    if (!reason) {
      const { size } = this.cropsOf(follower).at(-1)!.window;
      const { tensor } = this.probe(output, this);
      if (!isDeepStrictEqual(size, image) && tensor.size / tensor.shape[0] === t.product(shape))
        reason = `its crop is ${show(size)}, but layer ${output} predicts the whole ${show(image)}`;
    }
    if (!reason) return follower;
    this.#windows = earlier;
    return this.#refuse(layers.at(-1)!, label, reason);
  }

  /** A mask's height and width, going by its shape and that of `output`. Undefined for any other label. */
  #pixelsOf(label: string, shape: t.Shape, output: string, layers: readonly string[]): t.Pair | undefined {
    const { image } = this.#windowOf(layers[0]);
    if (isDeepStrictEqual(shape, image)) return image;
    const predicted = sizeOf(this.probe(output, this));
    if (shape.length === 3) {
      const [, height, width] = shape;
      return height * width > 1 && (predicted || isInProportion([height, width], image)) ? [height, width] : undefined;
    }
    const cropped = this.#windowOf(layers.at(-1)!).size;
    if (shape.length === 2 && predicted) {
      const fitsOutput = [0, 1].every((axis) => shape[axis] * cropped[axis] === predicted[axis] * image[axis]);
      if (fitsOutput || isDeepStrictEqual(shape, predicted)) return [shape[0], shape[1]];
    }
    const isPerPixel = isDeepStrictEqual(predicted, cropped) || this.wiring.ancestry([layers[0]]).has(label);
    return isPerPixel && t.product(shape) % t.product(image) === 0 ? image : undefined;
  }

  #augmentsOf(name: string): readonly string[] {
    const group = this.#nodes.has(name) ? undefined : this.wiring.nodes.find((node) => node.name === name);
    return group && "step" in group ? this.#augmentsOf(group.output) : (this.#augmentsApplied.get(name) ?? []);
  }

  #visit(node: LayerNode): void {
    const { name, sources, options } = node;
    const [leader] = sources.toSorted((a, b) => this.#augmentsOf(b).length - this.#augmentsOf(a).length);
    for (const source of sources) {
      if (this.#mixed.has(source)) this.#mixed.add(name);
      if (!isDeepStrictEqual(this.#augmentsOf(source), this.#augmentsOf(leader))) this.#join(node, leader, source);
    }
    const augments = options.type === "augment" && !options.alone;
    this.#augmentsApplied.set(name, [...this.#augmentsOf(leader), ...(augments ? [name] : [])]);
  }

  /** Aligns `source` with `leader`, where `consumer` reads both. */
  #join(consumer: LayerNode, leader: string, source: string): void {
    const areImages = [leader, source].every((name) => sizeOf(this.probe(name, this)));
    for (const [i, layer] of this.#augmentsOf(leader).entries()) {
      const own = this.#augmentsOf(source).at(i);
      if (own === undefined) {
        this.#cropBranch(consumer.name, source, layer, areImages);
        for (const name of this.wiring.ancestry([source]))
          if (this.#augmentsOf(name).length === i && this.#isCroppedBy(name, layer))
            this.#augmentsApplied.set(name, [...this.#augmentsOf(name), layer]);
      } else if (own !== layer && !(areImages && this.#shareDraws(own, layer))) {
        this.#mixed.add(consumer.name);
        return;
      }
    }
  }

  #isCroppedBy(name: string, layer: string): boolean {
    return [...this.wiring.ancestry([name])].some((reader) =>
      [...(this.#followers.get(reader)?.values() ?? [])].some(({ layers }) => layers.includes(layer)),
    );
  }

  /** The edges on the way to `source` at which the crop of `layer` could be inserted. */
  #originsOf(consumer: string, source: string, layer: string): [reader: string, origin: string][] {
    const shared = this.wiring.ancestry([layer]);
    // A flat input is an image from the layer that reshapes it on.
    const isOrigin = (name: string): boolean => {
      const node = this.#nodes.get(name);
      const reshapes = node?.options.type === "reshape" && !this.#nodes.has(node.sources[0]);
      return !node || shared.has(name) || (reshapes && !sizeOf(this.probe(node.sources[0], this)));
    };
    const edges: [string, string][] = [[consumer, source]];
    const walked = new Set<string>();
    for (const [, name] of edges) {
      if (isOrigin(name) || walked.has(name)) continue;
      walked.add(name);
      for (const earlier of new Set(this.#nodes.get(name)!.sources)) edges.push([name, earlier]);
    }
    return edges.filter(([, name]) => isOrigin(name));
  }

  /**
   * Applies the crop of `layer` to the images behind `source`: to all if `consumer` joins pixel by pixel, to those
   * of the same aspect ratio if it flattens, and to those of the same size if it reads vectors.
   */
  #cropBranch(consumer: string, source: string, layer: string, areImages: boolean): void {
    const shared = this.wiring.ancestry([layer]);
    const window = this.#windowOf(layer);
    const keepsSize = isDeepStrictEqual(window.image, window.size);
    const before = this.#shapeOf(consumer);
    const isPixelwise = areImages && before?.length !== 2;
    const isAligned = (origin: string, image: t.Pair): boolean =>
      isPixelwise ||
      (!shared.has(origin) &&
        (areImages ? isInProportion(image, window.image) : keepsSize && isDeepStrictEqual(image, window.image)));

    const earlier = { windows: new Map(this.#windows), followers: new Map(this.#followers) };
    const undo = (origin: string, reason: string): void => {
      this.#windows = earlier.windows;
      this.#followers = earlier.followers;
      if (areImages) this.#refuse(layer, origin, reason);
    };
    let aligned: string | undefined;
    for (const [reader, origin] of this.#originsOf(consumer, source, layer)) {
      const image = sizeOf(this.probe(origin, this));
      const layers = this.#followers.get(reader)?.get(origin)?.layers ?? [];
      if (!image || layers.includes(layer) || !isAligned(origin, image)) continue;
      const follower = { image, layers: [...layers, layer] };
      const reason = this.#fitWindows(origin, follower);
      if (reason) return undo(origin, reason);
      this.#follow(reader, origin, follower);
      aligned = origin;
    }
    // A model that fits together without the crop may have been saved so, and its tensors must keep their shapes.
    if (aligned === undefined || !before || keepsSize) return;
    if (!isPixelwise)
      undo(aligned, `layer ${consumer} takes it whole; join them first, by concat with \`flatten: false\``);
    else if (!isDeepStrictEqual(before, this.#shapeOf(consumer)))
      undo(aligned, `its crop would not fit layer ${consumer}`);
  }

  /** A layer's shape, or undefined if it cannot be built. */
  #shapeOf(name: string): t.Shape | undefined {
    try {
      return this.probe(name, this).tensor.shape;
    } catch (error) {
      if (error instanceof ModelError) return undefined;
      throw error;
    }
  }

  /** Makes augment layer `own` copy `layer`, unless both augment one input, and so are meant to differ. */
  #shareDraws(own: string, layer: string): boolean {
    const shared = this.wiring.ancestry([layer]);
    if ([...this.wiring.ancestry([own])].some((name) => shared.has(name))) return false;
    const mine = this.#windowOf(own);
    const theirs = resized(alignedWith(this.#windowOf(layer), mine.image), mine.image);
    const isAlike = isDeepStrictEqual({ ...theirs, stride: mine.stride }, mine);
    const reason = isAlike
      ? this.#fitWindows(own, { image: mine.image, layers: [layer] })
      : "their `size`, `padding` or `flip` differ";
    if (reason) {
      this.#refuse(layer, `layer ${own}`, reason);
      return false;
    }

    // The followers of `own` now follow `layer`, which must therefore keep to the stride of `own`.
    const coarse = eachAxis((axis) => mine.image[axis] / t.gcd(mine.image[axis], mine.stride[axis]));
    this.#windows.set(layer, alignedWith(this.#windowOf(layer), coarse));
    this.#windows.delete(own);
    const renamed = (layers: readonly string[]): string[] => layers.map((name) => (name === own ? layer : name));
    for (const [name, augments] of this.#augmentsApplied) this.#augmentsApplied.set(name, renamed(augments));
    for (const [reader, bySource] of this.#followers)
      for (const [source, { image, layers }] of bySource)
        this.#follow(reader, source, { image, layers: renamed(layers) });
    this.#follow(own, own, { image: mine.image, layers: [layer] });
    return true;
  }

  /** The inner maps are replaced, never changed, so that a copy of the outer one can undo this. */
  #follow(reader: string, source: string, follower: CropTarget): void {
    this.#followers.set(reader, new Map(this.#followers.get(reader)).set(source, follower));
  }

  /** Fits the windows of a follower's layers to it, or says why that cannot be done. */
  #fitWindows(name: string, { image, layers }: CropTarget): string | undefined {
    const isOfTokens = (one: string): boolean => this.probe(one, this).items.sequence !== undefined;
    for (const layer of layers) {
      if (isOfTokens(layer) !== isOfTokens(name)) return "only one of the two is a sequence";
      const window = alignedWith(this.#windowOf(layer), image);
      const own = resized(window, image);
      if (!own) {
        const sizes = `it is ${show(image)} and the image ${show(window.image)}`;
        return `${sizes}, so the padding, the size and the margins of the crop must be multiples of ${show(window.stride)}`;
      }
      const reframing = isDeepStrictEqual(image, window.image) ? undefined : this.#reframingBefore(layer);
      if (reframing) return `layer ${reframing} has changed the image's edges, and not those of ${name}`;
      this.#windows.set(layer, window);
      image = own.size;
    }
    return undefined;
  }

  /** An earlier layer after which the image is no longer the whole picture. */
  #reframingBefore(layer: string): string | undefined {
    return [...this.wiring.ancestry([layer])].find((name) => {
      const node = this.#nodes.get(name);
      if (node?.options.type !== "crop" && node?.options.type !== "pad") return false;
      return !isDeepStrictEqual(sizeOf(this.probe(name, this)), sizeOf(this.probe(node.sources[0], this)));
    });
  }

  #windowOf(layer: string): CropWindow {
    const known = this.#windows.get(layer);
    if (known) return known;
    const { sources, options } = this.#nodes.get(layer) as LayerNode & { options: { type: "augment" } };
    // Building the layer refuses one that does not fit its input.
    this.probe(layer, this);
    const [, height, width] = this.probe(sources[0], this).tensor.shape;
    return windowOf(this.cropsInto(layer, sources[0]).at(-1)?.window.size ?? [height, width], options);
  }

  #refuse(layer: string, name: string, reason: string): undefined {
    const message = `${name} cannot take the same crop and flip, since ${reason}. If it does not lie over the image, give this layer \`alone: true\``;
    this.faults.push(new ModelError(this.#nodes.get(layer)!.path, message));
    return undefined;
  }
}
