// A saved model that predicts rows which a program gives it.

import type { Device } from "../compute/index.js";
import { type ColumnUse, RecordEncoder } from "../data/index.js";
import { UsageError } from "../files/index.js";
import type { GenerationOptions } from "../gradientmachine/index.js";
import type { Batching } from "./length-batcher.js";
import { Model } from "./model.js";
import { type PlainPrediction, plainPrediction, type Predictor } from "./predictor.js";

const SOURCE = "the model";

/** Its calls must not overlap. */
export class ServedModel {
  readonly #encoder: RecordEncoder;

  /** `module` is a module job, which gives the model back its code. */
  static async load(
    path: string,
    device: Device,
    { module, layer }: { module?: string; layer?: string },
  ): Promise<ServedModel> {
    const model = await Model.load(path, device, module);
    const served = new ServedModel(model.predictor(layer, (option) => `"${option}"`));
    await served.#warmUp();
    return served;
  }

  private constructor(readonly predictor: Predictor) {
    this.#encoder = new RecordEncoder(predictor.spec, predictor.encoding, predictor.selection, predictor.takesPrompts);
  }

  get columns(): readonly ColumnUse[] {
    return this.#encoder.columns;
  }

  /** `records` are at most the predictor's `capacity`, and `first` is the number of the caller's rows before them. */
  async predict(
    records: readonly object[],
    first: number,
    generate: Partial<GenerationOptions>,
    onBatch?: Batching["onBatch"],
  ): Promise<PlainPrediction[]> {
    const settings = this.predictor.settingsWith(generate);
    const rows = await this.#encoder.encode(records, first);
    const place = { source: SOURCE, first, room: rows.count, onBatch };
    return (await this.predictor.run(rows, place, settings)).map(plainPrediction);
  }

  /** Compiles for one short row, so that the first call does not wait for that. */
  async #warmUp(): Promise<void> {
    const settings = { ...this.predictor.settingsWith({}), maxLength: 1 };
    try {
      await this.predictor.run(this.#encoder.blank, { source: SOURCE, first: 0, room: 1 }, settings);
    } catch (error) {
      // A sound model may have no finite output for zeros.
      if (!(error instanceof UsageError)) throw error;
    }
  }
}
