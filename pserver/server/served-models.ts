// The shards of served models' tables that a server holds: only their weights, for as long as each model's call lasts.

import type { Device } from "../../compute/index.js";
import { bytesOf, optimizerSchema, storesOf, type TableConfig, TIME_ZERO } from "../../optimizers/index.js";
import type {
  HoldTablesRequest,
  ParameterServerDefinition,
  RequestHeader,
  ServerStatus,
  TableStatus,
} from "../../proto/index.js";
import { type Handlers, PreconditionError, readRequest, unary } from "../../rpc/index.js";
import { LocalTables } from "../tables.js";
import { type DeviceLimits, expectMemory } from "./footprint.js";
import { expectWithin, MAX_TRAINERS } from "./limits.js";
import { expectName, readTables } from "./plan.js";
import type { StepHandlers } from "./service.js";
import { TableRequests } from "./table-requests.js";

const MAX_MODELS = 256;

/** A frozen table takes no step, so none of these has any effect. */
const SETTINGS = {
  optimizer: optimizerSchema.parse({ type: "sgd" }),
  seed: 0,
  earlierSteps: 0,
  scheduleStart: TIME_ZERO,
};

interface Model {
  readonly stores: readonly Pick<TableStatus, "name" | "bytes">[];
  /** Unset while the tables are being allocated. */
  requests?: TableRequests;
}

type RowHandlers = Handlers<Pick<ParameterServerDefinition, "PullRows" | "WriteRows">>;
type ModelHandlers = RowHandlers & Handlers<Pick<ParameterServerDefinition, "HoldTables" | "EraseRows">>;

export class ServedModels {
  /** Whether any model has come. The server then takes no trainers. */
  hasBegun = false;
  readonly #models = new Map<string, Model>();

  /** `begin` throws if the server has a job to train. Each model gets a device of its own, whose closing frees its rows. */
  constructor(
    private readonly limits: DeviceLimits,
    private readonly openDevice: () => Promise<Device>,
    private readonly begin: () => void,
  ) {}

  /** Until a model has come, the calls that trainers make too are left to `training`. */
  handlers(training: StepHandlers): ModelHandlers {
    const serving: RowHandlers = {
      PullRows: async (call) => {
        const request = await readRequest(call);
        if (request.training) throw new PreconditionError("a served model's rows are not for training");
        await this.#requestsOf(request.header).pull(request, 0, call);
      },
      WriteRows: unary(async (request) => (await this.#requestsOf(request.header).write(request)) ?? {}),
    };
    return {
      HoldTables: async (call) =>
        this.#hold(await readRequest(call), async () => {
          await call.write({});
          await call.read();
        }),
      EraseRows: unary(async (request) => (await this.#requestsOf(request.header).erase(request)) ?? {}),
      PullRows: (call) => (this.hasBegun ? serving : training).PullRows(call),
      WriteRows: (call) => (this.hasBegun ? serving : training).WriteRows(call),
    };
  }

  /** What differs from the status of a server that is waiting. */
  get status(): Partial<ServerStatus> {
    if (!this.hasBegun) return {};
    const byName = new Map<string, number>();
    for (const { name, bytes } of this.#stores) byName.set(name, bytes + (byName.get(name) ?? 0));
    const tables = Array.from(byName, ([name, bytes]) => ({ name, bytes }));
    return { state: "SERVING", missing: [], tables, bytesHeld: totalBytes(tables) };
  }

  get #stores(): Model["stores"] {
    return [...this.#models.values()].flatMap(({ stores }) => stores);
  }

  async #hold(request: HoldTablesRequest, use: () => Promise<void>): Promise<void> {
    const { model: id, shard: index, shards: count } = request;
    expectName("the model's id", id);
    expectWithin("the servers", count, 1, MAX_TRAINERS);
    expectWithin("the server", index, 0, count - 1);
    expectWithin("the models on one server", this.#models.size + 1, 1, MAX_MODELS);
    if (this.#models.has(id)) throw new PreconditionError("it has a shard of this model already, by another address");
    const shard = { index, count };
    const tables = readTables(request.tables).map((table): TableConfig => ({ ...table, frozen: true }));
    const stores = tables
      .flatMap((table) => storesOf(table, SETTINGS.optimizer))
      .map((store) => ({ name: store.name, bytes: bytesOf(store, shard) }));
    const all = [...this.#stores, ...stores];
    expectMemory({ dense: 0, host: 0, stores: all, total: totalBytes(all) }, this.limits);
    this.begin();
    this.hasBegun = true;

    const model: Model = { stores };
    this.#models.set(id, model);
    let device: Device | undefined;
    try {
      device = await this.openDevice();
      model.requests = new TableRequests(await LocalTables.create(device, tables, SETTINGS, shard), shard, "f32");
      await use();
    } finally {
      model.requests = undefined;
      await device?.close().catch(() => {});
      this.#models.delete(id);
    }
  }

  #requestsOf(header: RequestHeader | null): TableRequests {
    const requests = header && this.#models.get(header.job)?.requests;
    if (!requests) throw new PreconditionError("it does not hold this model's tables");
    return requests;
  }
}

const totalBytes = (stores: Model["stores"]): number => stores.reduce((sum, { bytes }) => sum + bytes, 0);
