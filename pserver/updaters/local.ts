// The updater of a lone trainer, which needs no wire and no readback.

import { LocalTables } from "../tables.js";
import type { StepAction } from "../process-group.js";
import type { TrainableStep, UpdaterSettings } from "../updater.js";
import { compileLocalOptimizer, DeviceUpdater, type LocalOptimizer } from "./device-updater.js";

export class LocalUpdater extends DeviceUpdater {
  static async create(step: TrainableStep, settings: UpdaterSettings): Promise<LocalUpdater> {
    const tables = await LocalTables.create(step.weights.device, step.layout.tables, settings);
    return new LocalUpdater(step, await compileLocalOptimizer(settings, step, settings.slices), tables);
  }

  private constructor(
    step: TrainableStep,
    optimizer: LocalOptimizer,
    readonly tables: LocalTables,
  ) {
    super(step, optimizer);
  }

  async finishBatch(requested: StepAction): Promise<StepAction> {
    await this.applyAll(this.tables);
    return requested;
  }
}
