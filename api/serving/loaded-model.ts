// The model that a program holds. It passes each call to the present version, and replaces one version with the next.

import { resolve } from "node:path";
import { UsageError } from "../errors.js";
import { ModelProcess } from "./model-process.js";
import type { LoadedModel, LoadOptions, Prediction } from "./types.js";
import { Version } from "./version.js";

const MAX_CALL_ROWS = 2 ** 16;

/**
 * Loads the model in a run's folder, to predict rows as `scull predict` does. It computes in a process of its own, so
 * the event loop stays free. An idle model does not keep a program from exiting.
 *
 * @example
 * const model = await loadModel("run");
 * const { label, output } = await model.predict({ age: 39, occupation: "Sales" });
 * @throws `UsageError` for a wrong option, or a folder that holds no sound model.
 */
export async function loadModel(dir: string, options: LoadOptions = {}): Promise<LoadedModel> {
  // The current folder may have changed by the time of a swap.
  const model = new SwappableModel({ ...options, module: options.module && resolve(options.module) });
  await model.swap(resolve(dir));
  return model;
}

class SwappableModel implements LoadedModel {
  readonly #options: LoadOptions;
  #present!: Version;
  #loading?: ModelProcess;
  /** Resolves when every swap so far is over. */
  #swaps: Promise<unknown> = Promise.resolve();
  #disposal?: Promise<void>;

  constructor(options: LoadOptions) {
    this.#options = options;
  }

  get columns(): LoadedModel["columns"] {
    return this.#present.loaded.columns;
  }

  get classes(): LoadedModel["classes"] {
    return this.#present.loaded.classes;
  }

  get device(): LoadedModel["device"] {
    return this.#present.loaded.device;
  }

  async predict(row: object, options: object = {}): Promise<Prediction> {
    this.#expectOpen();
    return (await this.#present.predict([row], options))[0];
  }

  async predictMany(rows: readonly object[], options: object = {}): Promise<Prediction[]> {
    this.#expectOpen();
    if (!Array.isArray(rows)) throw new UsageError("predictMany: expected an array of rows; for one, call predict");
    if (rows.length > MAX_CALL_ROWS)
      throw new UsageError(`predictMany: expected at most ${MAX_CALL_ROWS} rows, found ${rows.length}`);
    return this.#present.predict(rows.slice(), structuredClone(options));
  }

  async swap(dir?: string): Promise<void> {
    const path = dir === undefined ? undefined : resolve(dir);
    const done = this.#swaps.then(() => this.#replace(path ?? this.#present.dir));
    this.#swaps = done.catch(() => {});
    await done;
  }

  dispose(): Promise<void> {
    return (this.#disposal ??= Promise.all([this.#loading?.end(), this.#present.retire(), this.#swaps]).then(() => {}));
  }

  async #replace(dir: string): Promise<void> {
    this.#expectOpen();
    const old: Version | undefined = this.#present;
    const holder = (this.#loading = new ModelProcess());
    try {
      const loaded = await holder.load({ dir, options: this.#options });
      this.#expectOpen();
      this.#present = new Version(dir, holder, loaded);
    } catch (error) {
      await holder.end();
      throw error;
    } finally {
      this.#loading = undefined;
    }
    await old?.retire();
  }

  #expectOpen(): void {
    if (this.#disposal) throw new UsageError("the model has been disposed of");
  }
}
