// A saved model's tensors, as initializers of its graph.

import { gathered } from "../../checkpoint/index.js";
import type { Shape } from "../../compute/index.js";
import type { TensorFile } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import type { Builder } from "./builder.js";

/** Those of one layer or cost, each by the last part of its name. */
export class Weights {
  constructor(
    private readonly g: Builder,
    private readonly file: TensorFile,
    private readonly network: Network,
    private readonly layer: string,
  ) {}

  /** As it was saved. */
  get(part: string): string {
    const name = this.nameOf(part);
    return this.g.initializer({ name, type: "float32", shape: this.shapeOf(part), values: () => this.read(part) });
  }

  /** The layer's `bias`, or another of its tensors, if it has that. */
  optional(isHeld: boolean, part = "bias"): string | undefined {
    return isHeld ? this.get(part) : undefined;
  }

  /** Another arrangement of saved values. `how` says which, among those of the tensor `part`. */
  derived(part: string, how: string, shape: Shape, values: () => Promise<Float32Array>): string {
    return this.g.initializer({ name: `${this.layer}.${part}.${how}`, type: "float32", shape, values });
  }

  nameOf(part: string): string {
    return this.network.ownerOf(`${this.layer}.${part}`);
  }

  shapeOf(part: string): Shape {
    return this.file.tensors.get(this.nameOf(part))!.shape;
  }

  read(part: string): Promise<Float32Array> {
    return gathered(this.file.chunks(this.nameOf(part)));
  }
}
