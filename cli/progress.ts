// Shows a run to a person: a line for each pass, and between them a bar on a terminal or an occasional line elsewhere.

import { basename } from "node:path";
import type { SingleBar } from "cli-progress";
import type { RunEvent } from "../job/index.js";
import { formatBytes, plural } from "../util/index.js";
import { formatNumber, formatScores, formatUnknown, nameDevice } from "./output.js";
import { formatBottleneck, formatPhases, formatProfile } from "./profile.js";

const PLAIN_PROGRESS_MS = 30_000;
const ERASE_LINE = "\r\x1b[K";

/** The columns for the text around the bar. In a narrow terminal, the bar shrinks to leave them. */
const TEXT_COLUMNS = 50;

export class RunDisplay {
  #passes = 0;
  #lastLineMs = -Infinity;
  #isReading = false;
  readonly #warnings = new Set<string>();

  static async open(): Promise<RunDisplay> {
    if (!process.stdout.isTTY) return new RunDisplay();
    const { SingleBar, Presets } = await import("cli-progress");
    const format = "pass {pass} {bar} {value}/{total} batches, {eta_formatted} left";
    const barsize = Math.max(5, Math.min(30, process.stdout.columns - TEXT_COLUMNS));
    return new RunDisplay(
      new SingleBar(
        { format, stream: process.stdout, clearOnComplete: true, linewrap: true, barsize },
        Presets.shades_classic,
      ),
    );
  }

  private constructor(private readonly bar?: SingleBar) {}

  show(event: RunEvent): void {
    if (event.event === "progress") return this.#showProgress(event);
    if (event.event === "reading") return this.#showReading(event);
    if (event.event === "start") this.#passes = event.passes;
    const text = this.#describe(event);
    if (text) this.#print(text);
    if (event.event === "note" && event.level === "warning") this.#warnings.add(text!);
    if (event.event === "done" || event.event === "stopped") for (const warning of this.#warnings) this.#print(warning);
  }

  #print(text: string): void {
    this.close();
    console.log(text);
    this.#lastLineMs = performance.now();
  }

  /** Takes the bar off the screen. */
  close(): void {
    this.bar?.stop();
    if (this.#isReading) process.stdout.write(ERASE_LINE);
    this.#isReading = false;
  }

  #showReading({ file, rows }: RunEvent & { event: "reading" }): void {
    const text = `Reading ${basename(file)}: ${plural(rows, "row")}`;
    this.#isReading = process.stdout.isTTY;
    if (this.#isReading) process.stdout.write(ERASE_LINE + text.slice(0, (process.stdout.columns || Infinity) - 1));
    else if (performance.now() - this.#lastLineMs > PLAIN_PROGRESS_MS) this.#print(text);
  }

  #showProgress({ pass, batch, batches }: RunEvent & { event: "progress" }): void {
    const label = this.#label(pass);
    if (this.bar?.isActive) this.bar.update(batch);
    else if (this.bar) this.bar.start(batches, batch, { pass: label });
    else if (performance.now() - this.#lastLineMs > PLAIN_PROGRESS_MS)
      this.#print(`pass ${label}: ${batch}/${batches} batches`);
  }

  #label(pass: number): string {
    return Number.isFinite(this.#passes) ? `${pass}/${this.#passes}` : String(pass);
  }

  #describe(event: RunEvent): string | undefined {
    switch (event.event) {
      case "note":
        return event.level === "warning" ? `Warning: ${event.message}` : event.message;
      case "start": {
        const count = (role: string): number => event.processes.filter((process) => process.role === role).length;
        const servers = count("pserver") > 0 ? ` and ${plural(count("pserver"), "server")}` : "";
        const cluster = event.trainers > 1 || servers ? `, with ${plural(event.trainers, "trainer")}${servers}` : "";
        const from = event.step > 0 ? `, from step ${event.step}` : "";
        const device = nameDevice({ kind: event.device, description: event.hardware });
        const adapters = event.processes.flatMap(({ adapter }) => adapter ?? []);
        const spread =
          new Set(adapters).size > 1 ? ` for trainer 0. The trainers have adapters ${adapters.join(", ")}` : "";
        return `Training ${plural(event.weights, "weight")} on ${Number.isFinite(this.#passes) ? plural(event.rows, "row") : "a stream"}${cluster}${from}\nUsing ${device}${event.precision === "mixed" ? ", in mixed precision" : ""}${spread}`;
      }
      case "pass": {
        const { pass, file, rows, cost, objective, seconds, discarded, accepted, validation } = event;
        const scores = formatScores(objective === undefined ? { cost } : { cost, objective });
        const late = discarded ? `, ${plural(discarded, "late gradient")} discarded` : "";
        const outcome =
          accepted === false ? "; rejected" : validation ? `; validation: ${formatScores(validation)}` : "";
        return `pass ${this.#label(pass)}${file === undefined ? "" : `, ${plural(rows!, "row")} of ${basename(file)}`}: ${scores} (${seconds.toFixed(2)} s${late})${outcome}`;
      }
      case "published":
        return `Published step ${event.step}: ${event.isBase ? "a base" : "a delta"} of ${formatBytes(event.bytes)}`;
      case "recovery":
        return `Recovering: ${event.cause}`;
      case "stopped":
        return `Stopped${event.step === undefined ? "" : ` after step ${event.step}`}.${event.out ? ` To continue, run the same command with --out ${event.out} --resume` : ""}`;
      case "done":
        return [
          event.bestPass && `Keeping pass ${event.bestPass}, the best`,
          event.test && `test: ${formatScores(event.test)}`,
          event.unknown && formatUnknown(event.unknown),
          event.out ? `Saved in ${event.out}` : "Done",
        ]
          .filter(Boolean)
          .join("\n");
      case "table":
        return formatTableUsage(event);
      case "time":
        return [
          `${formatNumber(event.msPerStep)} ms a step, ${plural(Math.round(event.rowsPerSecond), "row")} a second`,
          `Of that time: ${formatPhases(event.phases)}`,
          ...(event.bottleneck ? [formatBottleneck(event.bottleneck)] : []),
        ].join("\n");
      case "profile":
        return `\n${formatProfile(event)}\n`;
      case "reading":
      case "progress":
      case "checkpoint":
        return undefined;
    }
  }
}

/** A line for each shard, and one for the rows that did not fit, if any. */
function formatTableUsage({ name, shards }: RunEvent & { event: "table" }): string {
  const lines = shards.map(({ rows, bytes, requests }, i) => {
    const usage = `${plural(rows, "row")}, ${formatBytes(bytes)}, ${plural(requests, "request")}`;
    return `${name}${shards.length > 1 ? ` on pserver ${i}` : ""}: ${usage}`;
  });
  const evicted = shards.reduce((sum, shard) => sum + shard.evicted, 0);
  const refused = shards.reduce((sum, shard) => sum + shard.refused, 0);
  if (evicted + refused > 0)
    lines.push(
      `${name} is full: ${plural(evicted, "row")} evicted, ${plural(refused, "new id")} refused. ` +
        "To keep them, raise its `capacity`",
    );
  return lines.join("\n");
}
