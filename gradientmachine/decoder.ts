// Scores the next token of texts that grow a token at a time. Attention's keys and values stay on the device, so each
// token passes through the layers once.

import * as t from "../compute/index.js";
import { hasTypes, packSequences } from "./batch.js";
import { DecodingFeed, type DecodingShape } from "./decoding-feed.js";
import { rowsOf } from "./evaluators/index.js";
import { definitionOf } from "./layers/index.js";
import type { GradientMachine } from "./machine.js";
import type { Network } from "./network.js";
import { lastLogProbabilities } from "./prediction.js";
import type { Node } from "./wiring.js";

/**
 * The time steps of a decoding run: the newest token, and a placeholder at whose position the output is read. A model
 * that generates sees only earlier tokens, so the placeholder's value does not matter.
 */
const SCORING_STEPS = 2;
/** The tokens of a prompt that go in at once. */
const PREFILL_STEPS = 32;
/** Caches hold at least this many tokens of a text, and then double, so that programs stay few. */
const MIN_LENGTH = 128;
/** The budget for the caches, which limits how many texts are scored together. */
const CACHE_BYTES = 1 << 28;

/** A sequence of tokens. Each is its id and, if the input has token types, its type. */
export type Text = readonly number[];

interface Compiled {
  readonly feed: DecodingFeed;
  readonly program: t.Program;
  readonly scores: t.Variable;
}

function decodes(node: Node): boolean {
  if ("step" in node) return false;
  const definition = definitionOf(node.options);
  const readsSequence =
    "receptiveField" in definition || definition.pools?.(node.options) || definition.takes === "sequence";
  return definition.decodes?.(node.options) ?? !readsSequence;
}

export class Decoder {
  readonly #input: string;
  readonly #wordsPerToken: number;
  /** By cache: the elements that it keeps of a token, and its memory. */
  readonly #widths = new Map<string, number>();
  #caches = new Map<string, t.Variable>();
  /** The tokens that the caches have memory for, which they lay out as `#shape`. */
  #capacity = 0;
  #shape = { rows: 0, length: 0 };
  /** For each row of the caches, the text that it holds. */
  #held: Text[] = [];
  readonly #programs = new Map<string, Compiled>();
  readonly #copiers = new Map<string, { sources: t.Variable; program: t.Program }>();

  /** Whether the network generates from its earlier tokens alone, with layers that can all use a cache. */
  static supports(network: Network): boolean {
    const { generates, tables, samples } = network;
    return (
      generates &&
      network.featuresOf().length === 1 &&
      !tables.length &&
      !samples &&
      network.nodesOf(network.predictingLayers).every(decodes)
    );
  }

  constructor(private readonly machine: GradientMachine) {
    const [{ label, labelName }] = machine.network.objectives;
    this.#input = labelName;
    this.#wordsPerToken = hasTypes(label) ? 2 : 1;
    this.#build({ rows: 1, steps: 1, length: 1 }, (name, width) => {
      this.#widths.set(name, width);
      return new t.Variable([width]);
    });
  }

  /** How many texts of `length` tokens to score together: a power of two, and at least 1. */
  textsThatFit(length: number): number {
    const bytes = 4 * t.sumOf([...this.#widths.values()]) * cacheLengthFor(length);
    return 2 ** Math.max(0, Math.floor(Math.log2(CACHE_BYTES / bytes)));
  }

  /** Forgets all texts, as a change of weights requires, and makes room for this many of this length. */
  async reset(texts: number, length: number): Promise<void> {
    const { device } = this.machine;
    this.#shape = { rows: t.nextPowerOfTwo(texts), length: cacheLengthFor(length) };
    this.#held = t.range(this.#shape.rows).map(() => []);
    const tokens = this.#shape.rows * this.#shape.length;
    if (tokens <= this.#capacity) return;
    device.release([...this.#caches.values()]);
    this.#capacity = 0;
    this.#programs.clear();
    this.#copiers.clear();
    const allocate = (name: string, width: number): t.Variable =>
      t.labelled(`the cache of layer ${name}`, () => new t.Variable([tokens * width]));
    this.#caches = new Map(Array.from(this.#widths, ([name, width]) => [name, allocate(name, width)]));
    await device.allocate([...this.#caches.values()]);
    this.#capacity = tokens;
  }

  /**
   * The log probability of each token that could follow each text. `onRun` is called with their length before each
   * program runs, and may end the work by throwing.
   */
  async score(texts: readonly Text[], onRun?: (length: number) => void): Promise<Float32Array[]> {
    const length = 1 + Math.max(...texts.map((text) => text.length)) / this.#wordsPerToken;
    if (texts.length > this.#shape.rows || length > this.#shape.length)
      await this.reset(Math.max(texts.length, this.#shape.rows), Math.max(length, this.#shape.length));
    const rows = await this.#place(texts);
    const wanted = [...this.#held];
    rows.forEach((row, i) => (wanted[row] = texts[i]));

    const missing = (most: number): Text[] =>
      wanted.map((text, row) => text.slice(this.#held[row].length).slice(0, most * this.#wordsPerToken));
    while (missing(SCORING_STEPS).some(({ length }) => length === SCORING_STEPS * this.#wordsPerToken)) {
      const tokens = missing(PREFILL_STEPS);
      onRun?.(length);
      await this.#run(PREFILL_STEPS, tokens);
      this.#held = this.#held.map((text, row) => text.concat(tokens[row]));
    }
    const placeholder = [0, 1].slice(0, this.#wordsPerToken);
    const last = missing(1).map((tokens, row) => (rows.includes(row) ? [...tokens, ...placeholder] : []));
    onRun?.(length);
    const { feed, scores } = await this.#run(SCORING_STEPS, last);
    this.#held = wanted;
    const all = rowsOf(await feed.read(this.machine.device, scores, { values: {}, rows: 1 + Math.max(...rows) }));
    return rows.map((row) => all[row]);
  }

  /**
   * Gives each text a row, and leaves in `#held` the start of it that the row has. A text takes the row that has the most
   * of it or, where a beam has branched, a copy of that row.
   */
  async #place(texts: readonly Text[]): Promise<number[]> {
    const matches = texts.map((text) => {
      const lengths = this.#held.map((held) => commonLength(held, text));
      const most = Math.max(...lengths);
      return { source: lengths.indexOf(most), words: most - (most % this.#wordsPerToken) };
    });
    const free = new Set(this.#held.keys());
    const own = matches.map(({ source }) => (free.delete(source) ? source : undefined));
    const spare = [...free];
    const rows = own.map((row) => row ?? spare.shift()!);
    const sources = Uint32Array.from(this.#held.keys());
    for (const [i, { source, words }] of matches.entries()) {
      if (words > 0) sources[rows[i]] = source;
      this.#held[rows[i]] = texts[i].slice(0, words);
    }
    if (sources.some((source, row) => source !== row)) await this.#copyRows(sources);
    return rows;
  }

  async #copyRows(from: Uint32Array): Promise<void> {
    const { device } = this.machine;
    const { rows, length } = this.#shape;
    const key = `${rows} ${length}`;
    if (!this.#copiers.has(key)) {
      const sources = new t.Variable([rows], "u32");
      const copies = Array.from(this.#caches, ([name, cache]) => {
        const size = length * this.#widths.get(name)!;
        return t.assign(cache, t.gather(t.reshape(t.slice(cache, 0, 0, rows * size), [rows, size]), sources));
      });
      this.#copiers.set(key, { sources, program: await device.compile(copies) });
    }
    const { sources, program } = this.#copiers.get(key)!;
    device.write(sources, from);
    await program.run();
  }

  /** Adds at most `steps` tokens to each row's cache. */
  async #run(steps: number, tokens: readonly Text[]): Promise<Compiled> {
    const compiled = await this.#compile({ ...this.#shape, steps });
    const { feed, program } = compiled;
    const rows = tokens.length;
    feed.offsets = this.#held.map(({ length }) => length / this.#wordsPerToken);
    const batch = { values: { [this.#input]: packSequences(tokens, this.#wordsPerToken) }, rows };
    feed.write(this.machine.device, batch, { step: 0, firstRow: 0, batchRows: rows });
    await program.run();
    return compiled;
  }

  async #compile(shape: DecodingShape): Promise<Compiled> {
    const key = `${shape.rows} ${shape.length} ${shape.steps}`;
    if (!this.#programs.has(key)) {
      const { device } = this.machine;
      const { feed, output } = this.#build(shape, (name) => this.#caches.get(name)!);
      const scores = new t.Variable(output.shape);
      // A prompt's tokens only fill the caches, and so skip the output layer.
      const assignments = [...feed.updates, ...(shape.steps === SCORING_STEPS ? [t.assign(scores, output)] : [])];
      const program = await device.compile(assignments);
      await device.allocate(feed.variables);
      this.#programs.set(key, { feed, program, scores });
    }
    return this.#programs.get(key)!;
  }

  #build(
    shape: DecodingShape,
    findCache: (name: string, width: number) => t.Variable,
  ): { feed: DecodingFeed; output: t.Tensor } {
    const { network } = this.machine;
    const [objective] = network.objectives;
    const feed = new DecodingFeed(network.inputs, this.#input, shape, findCache);
    const find = (name: string): t.Tensor => this.machine.tensor(name);
    const graph = network.graph(feed, { training: false, seed: 0, find }, objective.layers);
    return { feed, output: lastLogProbabilities(objective, graph) };
  }
}

const cacheLengthFor = (tokens: number): number => Math.max(MIN_LENGTH, t.nextPowerOfTwo(tokens));

function commonLength(a: Text, b: Text): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}
