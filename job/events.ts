// What a run reports, and the emitter that carries it. With `--json` the events are printed as they are.

import type { Scores } from "../gradientmachine/index.js";
import type { Usage } from "../pserver/index.js";
import type { PhaseTimes } from "../util/index.js";
import type { Profile } from "./profile.js";

export interface ProcessInfo {
  readonly role: "trainer" | "pserver";
  readonly index: number;
  readonly pid: number;
  /** The number of a trainer's adapter, if it was given one. */
  readonly adapter?: number;
}

/** As `scull train --json` prints them. Later releases may add kinds of event, and fields. */
export type TrainEvent =
  /** A warning says that the model may not be the one that was meant. */
  | { readonly event: "note"; readonly message: string; readonly level?: "warning" }
  /** Sent once a second after two seconds of reading. `rows` start again with each reading of each file. */
  | { readonly event: "reading"; readonly file: string; readonly rows: number }
  /** Just before the first step. `step` and `pass` count those done already, by a run that is resumed. */
  | {
      readonly event: "start";
      readonly device: "cpu" | "webgpu";
      readonly hardware: string;
      /** Trainer 0's, with `auto` resolved. */
      readonly precision: "f32" | "mixed";
      readonly processes: readonly ProcessInfo[];
      /** The job's trainer count, which a recovery may change. */
      readonly trainers: number;
      readonly weights: number;
      readonly rows: number;
      /** Under `data.follow` it is infinite, and `rows` is 0. */
      readonly passes: number;
      readonly pass: number;
      readonly step: number;
      readonly out?: string;
    }
  /** At most ten a second. `pass` counts from 1, and `batch` of its `batches` are done. */
  | {
      readonly event: "progress";
      readonly pass: number;
      readonly batch: number;
      readonly batches: number;
      readonly step: number;
    }
  /**
   * `cost` is the mean of the training costs during the pass. `discarded` counts an async job's late gradients. A solver
   * gives its `objective`, which has the penalties, and whether the pass was `accepted`.
   */
  | {
      readonly event: "pass";
      readonly pass: number;
      readonly cost: number;
      readonly step: number;
      readonly seconds: number;
      readonly discarded?: number;
      /** The plateaus before this pass, if there have been any. */
      readonly plateaus?: number;
      /** Under `data.follow`: where the pass's rows came from, and their number. `validation` then scores them before their steps. */
      readonly file?: string;
      readonly rows?: number;
      readonly objective?: number;
      readonly accepted?: boolean;
      readonly validation?: Scores;
    }
  | { readonly event: "checkpoint"; readonly step: number }
  /** The run's folder now gives the model of this step. `bytes` are those of `file`: a delta or, if it `isBase`, a whole model. */
  | {
      readonly event: "published";
      readonly step: number;
      readonly file: string;
      readonly bytes: number;
      readonly isBase: boolean;
    }
  /** The job goes back to its last checkpoint. Another `start` follows. */
  | { readonly event: "recovery"; readonly cause: string }
  /** `step` is the checkpoint's. It is absent if the run was stopped during a recovery, or had nothing to save. */
  | { readonly event: "stopped"; readonly step?: number; readonly out?: string }
  /** When training ends: a sparse table on each server, or in the one process. */
  | { readonly event: "table"; readonly name: string; readonly shards: readonly Usage[] }
  /**
   * `bestPass` is the one whose weights were saved and tested, if the job chooses, and `validation` has the saved pass's scores. `unknown` is, for each column that a
   * hash table reads, the share of the test data's ids that it lacks.
   */
  | {
      readonly event: "done";
      readonly step: number;
      readonly bestPass?: number;
      readonly validation?: Scores;
      readonly test?: Scores;
      readonly unknown?: Readonly<Record<string, number>>;
      readonly out?: string;
    };

/** A cluster's step in milliseconds, by what they went to, and the largest of the three. */
export interface Bottleneck {
  readonly limit: "compute" | "wire" | "server";
  readonly compute: number;
  readonly wire: number;
  readonly server: number;
}

export type RunEvent =
  | TrainEvent
  /** The `phases` add up to `msPerStep`. `peakBytes` is the most that trainer 0's tensors held of a GPU's memory. */
  | {
      readonly event: "time";
      readonly msPerStep: number;
      readonly rowsPerSecond: number;
      readonly phases: PhaseTimes;
      readonly peakBytes?: number;
      readonly bottleneck?: Bottleneck;
    }
  /** Just before `time`, if it was asked for. */
  | ({ readonly event: "profile" } & Profile);

/** A run's event emitter. The terminal, the run's folder, its report and its supervisor subscribe. */
export class RunEvents {
  /** The distinct warnings so far, for those that subscribe later. */
  readonly warnings = new Set<string>();
  #listeners: readonly ((event: RunEvent) => void)[] = [];

  /** Returns the function that unsubscribes. The newest listener is called first, so a pass is on disk before it is printed. */
  subscribe(listener: (event: RunEvent) => void): () => void {
    this.#listeners = [listener, ...this.#listeners];
    return () => void (this.#listeners = this.#listeners.filter((other) => other !== listener));
  }

  emit(event: RunEvent): void {
    if (event.event === "note" && event.level === "warning") this.warnings.add(event.message);
    for (const listener of this.#listeners) listener(event);
  }

  readonly note = (message: string): void => this.emit({ event: "note", message });

  /** The report shows warnings, so `message` must not quote a row. */
  readonly warn = (message: string): void => this.emit({ event: "note", message, level: "warning" });
}
