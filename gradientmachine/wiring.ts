// Resolves what each layer reads, and expands blocks, so that a model is a list of nodes with full names.

import { BlockSchemaError, expectOneOf, ModelError, type Path } from "./errors.js";
import type { BlockDefinition, BlockOptions, GroupOptions } from "./layers/composites.js";
import { definitionOf, type FormulaOptions, type Layers, layersSchema } from "./layers/index.js";

interface Wired {
  readonly name: string;
  /** Where the job declares it. */
  readonly path: Path;
  /** The full names of inputs, nodes, memories and further outputs. */
  readonly sources: readonly string[];
}

export interface LayerNode extends Wired {
  readonly options: FormulaOptions;
}

export interface Memory {
  readonly name: string;
  readonly path: Path;
  readonly size: number;
  readonly of: string;
  readonly start?: string;
}

export interface GroupNode extends Wired {
  readonly options: GroupOptions<Layers>;
  readonly memories: readonly Memory[];
  readonly step: readonly Node[];
  readonly output: string;
}

export type Node = LayerNode | GroupNode;

/** The node itself or, for a group, the layers of its step. */
export const layerNodesIn = (node: Node): LayerNode[] => ("step" in node ? node.step.flatMap(layerNodesIn) : [node]);

/** A list of layers in the job, and what its names mean. */
interface Scope {
  readonly prefix: string;
  readonly path: Path;
  /** From a name as written to the full one. */
  readonly names: Map<string, string>;
  /** The blocks that may be used. A block may use only those defined before it, so none can hold itself. */
  readonly blocks: readonly string[];
}

/** Whether `name` is `outer`, or a layer or a tensor of it. */
export const isWithin = (name: string, outer: string): boolean =>
  name.startsWith(outer) && (name.length === outer.length || name[outer.length] === ".");

/** The time to compile a step is quadratic in the layers. */
const MAX_LAYERS = 2000;

export class Wiring {
  readonly nodes: readonly Node[];
  /** For each layer, output and memory, the names that it directly depends on. */
  readonly #sources = new Map<string, readonly string[]>();
  /** The keys of `#sources`, in order, so that those inside a layer are adjacent. */
  readonly names: string[] = [];
  /** The copies of blocks that backward recomputes, by the prefixes of their layers' names. Outer ones come first. */
  readonly recomputed: string[] = [];
  /** The nodes and memories, each of which must be read. */
  readonly #declared: Wired[] = [];
  readonly #usedBlocks = new Set<string>();
  /** The keys of the job's `layers`. */
  readonly #outermost: readonly string[];

  /** Layers may read the `inputs`, and the first by default reads `first`. */
  constructor(
    layers: Layers,
    private readonly blocks: Readonly<Record<string, BlockDefinition>>,
    inputs: readonly string[],
    first?: string,
  ) {
    this.#outermost = Object.keys(layers);
    const names = new Map(inputs.map((name) => [name, name]));
    this.nodes = this.#wire(layers, { prefix: "", path: ["layers"], names, blocks: Object.keys(blocks) }, first);
  }

  /** The node that gives `name`, or the group that holds it. */
  nodeOf(name: string): Node {
    return (
      this.nodes.find((node) => node.name === name) ?? this.nodes.find((node) => name.startsWith(`${node.name}.`))!
    );
  }

  /** `names`, and all that they depend on. */
  ancestry(names: readonly string[]): Set<string> {
    const found = new Set(names);
    for (const name of found) for (const source of this.#sources.get(name) ?? []) found.add(source);
    return found;
  }

  /** Refuses a layer that none of `outputs` depends on, and a block with no use, which nothing has checked. */
  checkUse(outputs: readonly string[]): void {
    const idle = Object.keys(this.blocks).findLast((block) => !this.#usedBlocks.has(block));
    if (idle !== undefined) throw new ModelError(["blocks", idle], "no layer uses this block");
    const used = this.ancestry(outputs);
    const unused = this.#declared.findLast(({ name }) => !used.has(name));
    if (unused) throw new ModelError(unused.path, "neither the cost nor a later layer reads this layer");
  }

  #wire(layers: Layers, scope: Scope, previous?: string): Node[] {
    const siblings = Object.keys(layers);
    return Object.entries(layers).flatMap(([own, options]): Node[] => {
      const name = scope.prefix + own;
      const path = [...scope.path, own];
      if (scope.names.has(own)) throw new ModelError(path, "an input or an earlier layer has this name too");
      const before = this.names.length;
      if (before > MAX_LAYERS || siblings.length > MAX_LAYERS) {
        const excess = before > MAX_LAYERS ? name : scope.prefix + siblings[MAX_LAYERS];
        const offender = this.#outermost.find((outer) => isWithin(excess, outer))!;
        throw new ModelError(["layers", offender], `expected at most ${MAX_LAYERS} layers in all`);
      }
      const nested = [...siblings, ...scope.names.keys()].find((other) => other !== own && isWithin(other, own));
      if (nested !== undefined)
        throw new ModelError(path, `the name ${nested} would seem to be a part of this layer; rename either`);
      if ((options.input ?? previous) === undefined)
        throw new ModelError([...path, "input"], "expected the first layer to name its input");
      const written = [options.input ?? []].flat().map((source) => resolve([...path, "input"], source, scope));
      const wired = { name, path, sources: options.input === undefined ? [previous!] : written };

      const nodes =
        options.type === "block"
          ? this.#expand(wired, options, scope)
          : [options.type === "recurrentGroup" ? this.#group(wired, options, scope) : this.#formula(wired, options)];
      for (const full of this.names.slice(before)) scope.names.set(own + full.slice(name.length), full);
      previous = name;
      return nodes;
    });
  }

  #formula(wired: Wired, options: FormulaOptions): LayerNode {
    this.#declare(wired, wired.sources);
    for (const output of definitionOf(options).outputs?.(options) ?? [])
      this.#name(`${wired.name}.${output}`, [wired.name]);
    return { ...wired, options };
  }

  #expand(wired: Wired, options: BlockOptions, outer: Scope): Node[] {
    const { path } = wired;
    const block = expectOneOf([...path, "block"], options.block, Object.keys(this.blocks), "one of the job's blocks");
    if (!outer.blocks.includes(block)) {
      const message = `expected a block that is defined before this one, so that none holds itself, found "${block}"`;
      throw new ModelError([...path, "block"], message);
    }
    this.#usedBlocks.add(block);
    const { inputs } = this.blocks[block];
    if (wired.sources.length !== inputs.length) {
      const message = `expected the inputs [${inputs.join(", ")}] of block ${block}, found ${wired.sources.length}`;
      throw new ModelError([...path, "input"], message);
    }
    const layers = instantiate(block, this.blocks[block], options.with, [...path, "with"]);
    const copies = options.repeat ? Array.from({ length: options.repeat }, (_, i) => `${i}.`) : [""];

    let [current] = wired.sources;
    const nodes = copies.flatMap((copy) => {
      const scope = {
        prefix: `${wired.name}.${copy}`,
        path: ["blocks", block, "layers"],
        names: new Map(inputs.map((input, i) => [input, i === 0 ? current : wired.sources[i]])),
        blocks: outer.blocks.slice(0, outer.blocks.indexOf(block)),
      };
      if (options.recompute) this.recomputed.push(scope.prefix);
      const nested = this.#wire(layers, scope, current);
      current = nested.at(-1)!.name;
      return nested;
    });
    // An identity node, an `add` of one input, carries the block's name and activation.
    const result = { type: "add", bias: false, activation: options.activation } as const;
    return [...nodes, this.#formula({ ...wired, sources: [current] }, result)];
  }

  #group(wired: Wired, options: GroupOptions<Layers>, outer: Scope): GroupNode {
    const prefix = `${wired.name}.`;
    const path = wired.path;
    const scope = { ...outer, prefix, path: [...path, "step"], names: new Map(outer.names) };
    for (const own of Object.keys(options.memories)) {
      if (scope.names.has(own)) throw new ModelError([...path, "memories", own], "an earlier layer has this name too");
      scope.names.set(own, prefix + own);
    }
    const known = new Set(scope.names.keys());
    const before = this.names.length;
    const step = this.#wire(options.step, scope, wired.sources[0]);
    const stepLayers = [...scope.names.keys()].filter((other) => !known.has(other));
    const inStep = (at: Path, name: string): string =>
      prefix + expectOneOf(at, name, stepLayers, "a layer of the step");

    const memories = Object.entries(options.memories).map(([own, { of, size, start }]): Memory => {
      const at = [...path, "memories", own];
      const memory = { name: prefix + own, path: at, size, of: inStep([...at, "of"], of) };
      return { ...memory, start: start && resolve([...at, "start"], start, outer) };
    });
    const output = options.output ? inStep([...path, "output"], options.output) : step.at(-1)!.name;
    for (const memory of memories)
      this.#declare({ ...memory, sources: [] }, [memory.of, ...(memory.start ? [memory.start] : [])]);
    // A layer that reads a part of the group needs all of it to run.
    for (const name of this.names.slice(before)) this.#sources.set(name, [...this.#sources.get(name)!, wired.name]);
    this.#declare(wired, [...wired.sources, output]);
    return { ...wired, options, memories, step, output };
  }

  #declare(wired: Wired, sources: readonly string[]): void {
    this.#declared.push(wired);
    this.#name(wired.name, sources);
  }

  #name(name: string, sources: readonly string[]): void {
    this.names.push(name);
    this.#sources.set(name, sources);
  }
}

function resolve(path: Path, name: string, { names }: Scope): string {
  return (
    names.get(name) ?? expectOneOf(path, name, [...names.keys()], "an input that is not a label, or an earlier layer")
  );
}

/** A block's layers, with each $NAME replaced by its argument. */
function instantiate(name: string, block: BlockDefinition, given: BlockOptions["with"], at: Path): Layers {
  const values = new Map(Object.entries({ ...block.defaults, ...given }));
  const used = new Set<string>();
  const fill = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(fill);
    if (typeof value === "object" && value !== null)
      return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, fill(part)]));
    if (typeof value !== "string" || !value.startsWith("$")) return value;
    used.add(value.slice(1));
    return values.get(value.slice(1));
  };
  const layers = fill(block.layers);
  const expectArguments = (some: object, ...path: Path): void => {
    for (const key of Object.keys(some)) expectOneOf([...path, key], key, [...used], `an argument of ${name}`);
  };
  expectArguments(block.defaults, "blocks", name, "defaults");
  expectArguments(given, ...at);
  const missing = [...used].find((argument) => !values.has(argument));
  if (missing !== undefined) throw new ModelError(at, `expected a value for ${missing}, an argument of block ${name}`);

  const parsed = layersSchema.safeParse(layers);
  if (!parsed.success) throw new BlockSchemaError(["blocks", name, "layers"], layersSchema, layers, parsed.error);
  return parsed.data;
}
