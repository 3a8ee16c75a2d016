// A loaded model under its name, behind its batcher and metrics. HTTP and gRPC both answer from this.

import type { LoadedModel, Prediction } from "../api/index.js";
import { Batcher, type BatchingOptions, type Query } from "./batcher.js";
import { failureOf, quote, RequestError } from "./errors.js";
import { checkCount, MAX_ANSWER_VALUES, MAX_ROWS } from "./limits.js";
import type { Metrics, Protocol } from "./metrics.js";
import { decodeImages } from "./rows.js";
import type { ModelTraits } from "./traits.js";

/** A broken model fails every request, so its failures are noted no more often than this. */
const NOTE_INTERVAL_MS = 10_000;

export interface ServingOptions extends Omit<BatchingOptions, "mayJoin" | "onBatch"> {
  readonly name: string;
  /** Whether the model was given candidates, so that each row is a query. */
  readonly searches: boolean;
  readonly onNote: (message: string) => void;
}

export class ServedModel {
  readonly name: string;
  readonly searches: boolean;
  readonly batcher: Batcher;
  /** False once the server has begun to stop. */
  isReady = true;
  #nextNoteMs = 0;
  /** The columns of the model that `traits` describe. */
  #describedColumns: LoadedModel["columns"];

  constructor(
    readonly model: LoadedModel,
    public traits: ModelTraits,
    readonly metrics: Metrics,
    private readonly options: ServingOptions,
  ) {
    this.name = options.name;
    this.searches = options.searches;
    this.#describedColumns = model.columns;
    this.batcher = new Batcher(model, {
      ...options,
      // In a shared batch, a row's noise would depend on the requests before it.
      mayJoin: () => !this.traits.samples && model.columns === this.#describedColumns,
      onBatch: (rows) => metrics.countBatch(rows),
    });
  }

  /** Rereads the traits if `follow` has loaded another model, which, unlike a delta, replaces the `columns` array. */
  refreshTraits(read: () => Promise<ModelTraits>): void {
    const { columns } = this.model;
    if (columns === this.#describedColumns) return;
    read().then(
      (traits) => {
        if (columns !== this.model.columns) return;
        this.traits = traits;
        this.#describedColumns = columns;
      },
      ({ message }: Error) => this.options.onNote(`The new model's outputs could not be described: ${message}`),
    );
  }

  /** The protocol's version. Its clients take 1 for a model's only version. */
  get version(): string {
    return String(this.model.step ?? 1);
  }

  /** An empty version means the current one. */
  checkIdentity(name: string, version?: string): void {
    if (name !== this.name)
      throw new RequestError("not_found", `there is no model ${quote(name)}; this server has "${this.name}"`);
    if (version && version !== this.version)
      throw new RequestError("not_found", `there is no version ${quote(version)}; this server has ${this.version}`);
  }

  /** Counts a request's failure, and notes it if it is the server's own. */
  reportFailure(protocol: Protocol, error: Error): void {
    const failure = failureOf(error);
    this.metrics.countFailure(protocol, failure);
    if (failure !== "failed" || performance.now() < this.#nextNoteMs) return;
    this.#nextNoteMs = performance.now() + NOTE_INTERVAL_MS;
    this.options.onNote(`A request failed: ${error.message}`);
  }

  predict(query: Query): Promise<Prediction[]> {
    const { rows, options } = query;
    checkCount(rows.length, MAX_ROWS, "rows");
    const values = rows.length * (options.top ?? this.traits.outputSize);
    if (rows.length > 1) checkCount(values, MAX_ANSWER_VALUES, "values in an answer");
    decodeImages(rows, this.model.columns);
    return rows.length === 0 ? Promise.resolve([]) : this.batcher.predict(query);
  }
}
