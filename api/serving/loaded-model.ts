// The model that a program holds. It passes each call to the current version, and replaces one version with the next.

import { SerialQueue } from "../../util/index.js";
import { UsageError } from "../errors.js";
import { copyOptions, resolvePath } from "./arguments.js";
import { ModelVersion } from "./model-version.js";
import { RestartableProcess } from "./restartable-process.js";
import { streamText } from "./text-stream.js";
import type { LoadedModel, LoadOptions, ModelEvent, Prediction, StreamOptions } from "./types.js";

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
  const path = resolvePath("loadModel", "the path of a run's folder", dir);
  const pathOf = (option: "module" | "candidates" | "seen", expected: string): string | undefined =>
    options?.[option] === undefined ? undefined : resolvePath(`loadModel: ${option}`, expected, options[option]);
  const paths = {
    module: pathOf("module", "the path of the job's file"),
    candidates: pathOf("candidates", "the path of a file of items"),
    seen: pathOf("seen", "the path of a file of users and items"),
  };
  const onEvent = options?.onEvent;
  if (onEvent !== undefined && typeof onEvent !== "function")
    throw new UsageError("loadModel: onEvent: expected a function");
  const model = new SwappableModel(
    { ...copyOptions("loadModel", options, "onEvent"), ...paths },
    onEvent ?? warnOfNotes,
  );
  await model.swap(path);
  return model;
}

function warnOfNotes(event: ModelEvent): void {
  if (event.event === "note") process.emitWarning(event.message);
}

class SwappableModel implements LoadedModel {
  readonly #options: LoadOptions;
  readonly #swaps = new SerialQueue();
  #current!: ModelVersion;
  #loading?: RestartableProcess;
  #disposal?: Promise<void>;

  constructor(
    options: LoadOptions,
    private readonly onEvent: (event: ModelEvent) => void,
  ) {
    this.#options = options;
  }

  get columns(): LoadedModel["columns"] {
    return this.#current.process.info.columns;
  }

  get classes(): LoadedModel["classes"] {
    return this.#current.process.info.classes;
  }

  get heads(): LoadedModel["heads"] {
    return this.#current.process.info.heads;
  }

  get device(): LoadedModel["device"] {
    return this.#current.process.info.device;
  }

  get step(): LoadedModel["step"] {
    return this.#current.process.info.step;
  }

  async predict(row: object, options: object = {}): Promise<Prediction> {
    this.#expectOpen();
    return (await this.#current.predict([row], copyOptions("predict", options)))[0];
  }

  async predictMany(rows: readonly object[], options: object = {}): Promise<Prediction[]> {
    this.#expectOpen();
    if (!Array.isArray(rows)) throw new UsageError("predictMany: expected an array of rows; for one, call predict");
    if (rows.length > MAX_CALL_ROWS)
      throw new UsageError(`predictMany: expected at most ${MAX_CALL_ROWS} rows, found ${rows.length}`);
    return this.#current.predict(rows.slice(), copyOptions("predictMany", options));
  }

  async *stream(row: object, options: StreamOptions = {}): AsyncGenerator<string, Prediction, undefined> {
    this.#expectOpen();
    const copied = copyOptions("stream", options, "signal");
    const { signal } = options;
    if (signal !== undefined && !(signal instanceof AbortSignal))
      throw new UsageError("stream: signal: expected an AbortSignal");
    return yield* streamText((listener) => this.#current.stream(row, copied, listener), signal);
  }

  async swap(dir?: string): Promise<void> {
    const path = dir === undefined ? undefined : resolvePath("swap", "the path of a run's folder", dir);
    await this.#swaps.run(() => this.#replace(path ?? this.#current.process.dir));
  }

  dispose(): Promise<void> {
    this.#disposal ??= Promise.all([this.#loading?.close(), this.#current.drain(), this.#swaps.idle]).then(() => {});
    return this.#disposal;
  }

  async #replace(dir: string): Promise<void> {
    this.#expectOpen();
    const old: ModelVersion | undefined = this.#current;
    const next = (this.#loading = new RestartableProcess(dir, this.#options, this.onEvent));
    try {
      await next.start();
      this.#expectOpen();
      this.#current = new ModelVersion(next);
    } catch (error) {
      await next.close();
      throw error;
    } finally {
      this.#loading = undefined;
    }
    await old?.drain();
  }

  #expectOpen(): void {
    if (this.#disposal) throw new UsageError("the model has been disposed of");
  }
}
