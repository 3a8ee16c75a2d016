// The model that a program holds. It passes each call to the present version, and replaces one version with the next.

import { UsageError } from "../errors.js";
import { copyOfOptions, pathIn } from "./arguments.js";
import { Supervisor } from "./supervisor.js";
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
  const path = pathIn("loadModel", "the path of a run's folder", dir);
  const module =
    options?.module === undefined
      ? undefined
      : pathIn("loadModel: module", "the path of the job's file", options.module);
  const model = new SwappableModel({ ...copyOfOptions("loadModel", options), module });
  await model.swap(path);
  return model;
}

class SwappableModel implements LoadedModel {
  readonly #options: LoadOptions;
  #present!: Version;
  #loading?: Supervisor;
  /** Resolves when every swap so far is over. */
  #swaps: Promise<unknown> = Promise.resolve();
  #disposal?: Promise<void>;

  constructor(options: LoadOptions) {
    this.#options = options;
  }

  get columns(): LoadedModel["columns"] {
    return this.#present.supervisor.loaded.columns;
  }

  get classes(): LoadedModel["classes"] {
    return this.#present.supervisor.loaded.classes;
  }

  get device(): LoadedModel["device"] {
    return this.#present.supervisor.loaded.device;
  }

  async predict(row: object, options: object = {}): Promise<Prediction> {
    this.#expectOpen();
    return (await this.#present.predict([row], copyOfOptions("predict", options)))[0];
  }

  async predictMany(rows: readonly object[], options: object = {}): Promise<Prediction[]> {
    this.#expectOpen();
    if (!Array.isArray(rows)) throw new UsageError("predictMany: expected an array of rows; for one, call predict");
    if (rows.length > MAX_CALL_ROWS)
      throw new UsageError(`predictMany: expected at most ${MAX_CALL_ROWS} rows, found ${rows.length}`);
    return this.#present.predict(rows.slice(), copyOfOptions("predictMany", options));
  }

  async swap(dir?: string): Promise<void> {
    const path = dir === undefined ? undefined : pathIn("swap", "the path of a run's folder", dir);
    const done = this.#swaps.then(() => this.#replace(path ?? this.#present.supervisor.dir));
    this.#swaps = done.catch(() => {});
    await done;
  }

  dispose(): Promise<void> {
    return (this.#disposal ??= Promise.all([this.#loading?.end(), this.#present.retire(), this.#swaps]).then(() => {}));
  }

  async #replace(dir: string): Promise<void> {
    this.#expectOpen();
    const old: Version | undefined = this.#present;
    const supervisor = (this.#loading = new Supervisor(dir, this.#options));
    try {
      await supervisor.start();
      this.#expectOpen();
      this.#present = new Version(supervisor);
    } catch (error) {
      await supervisor.end();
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
