// Some rows on a GPU, both as they came and sorted by feature. If they are all the rows, a round is one submission.

import { ceilDiv, labelled, range, type RawShader, type ShaderDevice, Variable } from "../../../compute/index.js";
import { addUpRows } from "../../slices.js";
import type { RoundPlan } from "../plan.js";
import { GRAM_BLOCK, gramRow, SLICE_LABEL } from "../problem.js";
import type { Examples, Partition, Problem, RoundStart } from "../problem.js";
import { createKernels, SWEEP_WORK, THREADS, toShader } from "./kernels.js";
import type { BufferName, KernelName, Sizes, SolverKernel } from "./kernels.js";

/** The sort counts each feature in each chunk of rows: in at most this many words, and a few rows at a time. */
const SORT_WORDS = 1 << 24;
const SORT_ROWS = 1 << 10;

/** Dawn reuses its staging memory for small writes, but would pin a whole copy for one large one. */
const UPLOAD_WORDS = 1 << 19;
const UPLOADS_AT_ONCE = 4;

/** A kernel's first feature or row, and how many it takes. */
type Task = readonly [first: number, count: number];

export class GpuPartition implements Partition {
  readonly #buffers: Record<BufferName, Variable>;
  readonly #kernels: Record<KernelName, SolverKernel>;
  readonly #sizes: Sizes;
  readonly #columnStarts: Uint32Array;
  readonly #tasks = new Map<string, Variable>();
  readonly #shaders = new Map<string, RawShader>();

  static async open(
    device: ShaderDevice,
    examples: Examples,
    problem: Problem,
    plan: RoundPlan,
  ): Promise<GpuPartition> {
    const part = labelled(SLICE_LABEL, () => new GpuPartition(device, examples, problem, plan));
    await device.allocate(Object.values(part.#buffers));
    // The driver compiles on threads of its own during the upload.
    const sources = part.#likelyKernels.map((name) => toShader(part.#kernels[name], problem, part.#sizes));
    await Promise.all([...sources.map((source) => device.precompile(source)), part.#load(examples)]);
    return part;
  }

  private constructor(
    private readonly device: ShaderDevice,
    examples: Examples,
    private readonly problem: Problem,
    private readonly plan: RoundPlan,
  ) {
    const { features, groups } = problem;
    const { starts, entries, labels, rowWeights } = examples;
    const rows = rowWeights.length;
    const chunks = Math.max(1, Math.min(ceilDiv(rows, SORT_ROWS), Math.floor(SORT_WORDS / features)));
    this.#sizes = { rows, chunkRows: ceilDiv(rows, chunks) };
    this.#kernels = createKernels(problem, plan);
    this.#columnStarts = new Uint32Array(features + 1);
    const words: Record<BufferName, number> = {
      starts: starts.length,
      entries: entries.length,
      columnStarts: features + 1,
      cells: entries.length,
      targets: labels.length + rows,
      weights: groups * (features + 1),
      gradHess: 2 * groups * rows,
      marginDeltas: groups * rows,
      partials: this.#workgroups * (2 * groups + 1),
      featureGradHess: 2 * groups * features,
      steps: groups * features,
      lengths: 2 * groups,
      totals: 2 * groups,
      cursors: groups,
      order: groups * features,
      changes: groups * GRAM_BLOCK,
      gram: groups * gramRow(GRAM_BLOCK),
      places: chunks * features,
    };
    const buffers = Object.entries(words).map(([name, size]) => [name, new Variable([Math.max(2, size)])]);
    this.#buffers = Object.fromEntries(buffers) as Record<BufferName, Variable>;
  }

  async computeGradients(weights: Float32Array): Promise<Float64Array> {
    this.#write({ weights });
    await this.#run("computeGradients", this.#workgroups);
    return this.#totals(1 + 2 * this.problem.groups);
  }

  async featureGradHess(first: number, end: number): Promise<Float64Array> {
    await this.#featureGradHess([first, end - first]);
    return Float64Array.from(
      await this.device.read(this.#buffers.featureGradHess, 0, 2 * this.problem.groups * (end - first)),
    );
  }

  async gram(features: Uint32Array): Promise<Float64Array> {
    const { groups } = this.problem;
    const count = features.length / groups;
    this.#write({ order: features });
    await this.#run("gram", groups * count * count, [0, count]);
    return Float64Array.from(await this.device.read(this.#buffers.gram, 0, groups * gramRow(count)));
  }

  update(features: Uint32Array, changes: Float32Array): Promise<void> {
    this.#write({ order: features, changes });
    return this.#run("update", this.problem.groups, [0, features.length / this.problem.groups]);
  }

  async project(first: number, direction: Float32Array): Promise<Float64Array> {
    this.#write({ steps: direction });
    await this.#run("project", this.#workgroups, [first, direction.length / this.problem.groups]);
    return this.#totals(2 * this.problem.groups);
  }

  advance(lengths: Float32Array): Promise<void> {
    this.#write({ lengths });
    return this.#run("advance", this.#workgroups);
  }

  async round(weights: Float32Array, { shifts, totals, order }: RoundStart): Promise<Float64Array> {
    const { groups } = this.problem;
    const { plan } = this;
    this.#write({ weights, totals, cursors: new Uint32Array(groups), ...(plan.kind === "ordered" && { order }) });
    await this.advance(shifts);
    if (plan.kind !== "shotgun") await this.#sweep(order);
    else
      for (const block of order!) await this.#stepBlock([plan.edges[block], plan.edges[block + 1] - plan.edges[block]]);
    await this.#run("computeGradients", this.#workgroups);
    const download = this.device.readInto(this.#buffers.weights, 0, weights);
    const [sums] = await Promise.all([this.#totals(1 + 2 * groups), download]);
    return sums;
  }

  get #workgroups(): number {
    return ceilDiv(this.#sizes.rows, THREADS);
  }

  get #likelyKernels(): KernelName[] {
    const own: KernelName[] = this.plan.kind === "shotgun" ? ["featureGradHess", "project", "stepBlock"] : ["sweep"];
    return ["histogram", "offsets", "scatter", "computeGradients", "advance", ...own];
  }

  async #load({ starts, entries, labels, rowWeights }: Examples): Promise<void> {
    const { rows, chunkRows } = this.#sizes;
    const width = labels.length / rows;
    const targets = new Float32Array(labels.length + rows);
    for (let row = 0; row < rows; row++) {
      for (let i = 0; i < width; i++) targets[row * (width + 1) + i] = labels[row * width + i];
      targets[row * (width + 1) + width] = rowWeights[row];
    }
    this.#write({ starts, targets });
    let earlier: Promise<void> | undefined;
    for (let at = 0, piece = 1; at < entries.length; at += UPLOAD_WORDS, piece++) {
      this.device.write(this.#buffers.entries, entries.subarray(at, at + UPLOAD_WORDS), at);
      if (piece % UPLOADS_AT_ONCE > 0) continue;
      await earlier;
      // A failure shows at the next dispatch.
      earlier = this.device.finish().catch(() => {});
    }
    const eachRun = async (kernel: KernelName): Promise<void> => {
      for (let first = 0; first < chunkRows; first += SORT_ROWS)
        await this.#run(kernel, ceilDiv(rows, chunkRows), [first, Math.min(SORT_ROWS, chunkRows - first)]);
    };
    await eachRun("histogram");
    await this.#run("offsets", ceilDiv(this.problem.features, THREADS));
    const columnStarts = this.#columnStarts;
    await this.device.readInto(this.#buffers.columnStarts, 0, new Float32Array(columnStarts.buffer));
    for (let feature = 0; feature < this.problem.features; feature++)
      columnStarts[feature + 1] += columnStarts[feature];
    this.#write({ columnStarts });
    await eachRun("scatter");
    this.device.release([this.#buffers.places]);
  }

  async #sweep(order?: Uint32Array): Promise<void> {
    const { features, groups } = this.problem;
    const { plan } = this;
    const starts = this.#columnStarts;
    const picks = "picks" in plan ? plan.picks : features;
    // The kernel counts the same work, so these dispatches are enough.
    const workIn = (picked: Uint32Array): number => picked.reduce((sum, j) => sum + starts[j + 1] - starts[j], 0);
    const work = order
      ? Math.max(...range(groups).map((group) => workIn(order.subarray(group * picks, (group + 1) * picks))))
      : starts[features] + picks * features;
    const dispatches = plan.kind === "greedy" ? picks : ceilDiv(work + picks * THREADS, SWEEP_WORK);
    for (let i = 0; i < dispatches; i++) {
      if (plan.kind === "greedy" || (plan.kind === "thrifty" && i === 0)) await this.#featureGradHess([0, features]);
      await this.#run("sweep", groups, [0, picks]);
    }
  }

  async #stepBlock(block: Task): Promise<void> {
    await this.#featureGradHess(block);
    await this.#run("project", this.#workgroups, block);
    await this.#run("stepBlock", this.problem.groups, block);
    await this.#run("advance", this.#workgroups);
  }

  #featureGradHess(task: Task): Promise<void> {
    return this.#run("featureGradHess", this.problem.groups * task[1], task);
  }

  /** Adds up `length` sums from each workgroup of rows. */
  async #totals(length: number): Promise<Float64Array> {
    return addUpRows(await this.device.read(this.#buffers.partials, 0, this.#workgroups * length), length);
  }

  #write(contents: Partial<Record<BufferName, Float32Array | Uint32Array>>): void {
    for (const [name, values] of Object.entries(contents)) this.device.write(this.#buffers[name as BufferName], values);
  }

  async #run(name: KernelName, workgroups: number, task: Task = [0, 0]): Promise<void> {
    const key = `${name} ${task.join()}`;
    if (!this.#shaders.has(key)) {
      const variables = { ...this.#buffers, task: await this.#uploadTask(task) };
      this.#shaders.set(key, { ...toShader(this.#kernels[name], this.problem, this.#sizes), variables });
    }
    await this.device.dispatch(this.#shaders.get(key)!, workgroups);
  }

  async #uploadTask(task: Task): Promise<Variable> {
    if (!this.#tasks.has(task.join())) {
      const variable = new Variable([4], "u32");
      await this.device.allocate([variable]);
      this.device.write(variable, Uint32Array.from(task));
      this.#tasks.set(task.join(), variable);
    }
    return this.#tasks.get(task.join())!;
  }
}
