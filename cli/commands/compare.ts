// `scull compare`.

import { stringify } from "yaml";
import type { CommandModule } from "yargs";
import { compareRuns, type RunSummary } from "../../tools/index.js";
import { commonFlags } from "../flags.js";
import { formatNumber, printJson } from "../output.js";
import { formatTable, stripControls } from "../table.js";

export const compare: CommandModule<object, { dirs: string[]; json: boolean | undefined }> = {
  command: "compare <dirs..>",
  describe: "Show how runs' settings and scores differ, beside a baseline",
  builder: (command) =>
    command
      .positional("dirs", { type: "string", array: true, demandOption: true, describe: "The runs' folders" })
      .options({ json: commonFlags.json })
      .example("$0 compare run wider", ""),
  async handler({ dirs, json }) {
    const { runs, notes } = await compareRuns(dirs);
    if (json) for (const run of runs) printJson({ event: "run", ...run });
    else console.log(format(runs));
    for (const note of notes) console.error(stripControls(note));
  },
};

type Cells = Record<string, string | undefined>;

function format(runs: readonly RunSummary[]): string {
  const rows = [settingCells, progressCells, scoreCells("validation"), scoreCells("test"), baselineCells].flatMap(
    (toCells) => {
      const columns = runs.map(toCells);
      const titles = [...new Set(columns.flatMap(Object.keys))].filter((title) =>
        columns.some((cells) => cells[title]),
      );
      return titles.map((title) => [title, ...columns.map((cells) => cells[title] ?? "-")]);
    },
  );
  return formatTable(["", ...runs.map(({ path }) => path)], rows);
}

function settingCells({ settings }: RunSummary): Cells {
  const inOneLine = (value: unknown): string => stringify(value, { collectionStyle: "flow", lineWidth: 0 }).trim();
  return Object.fromEntries(
    Object.entries(settings).map(([key, value]) => [key, value === null ? "-" : inOneLine(value)]),
  );
}

const progressCells = ({ passes, isFinished, bestPass, seconds, trainingCost }: RunSummary): Cells => ({
  Passes: isFinished ? `${passes}` : `${passes}, unfinished`,
  "Best pass": bestPass?.toString(),
  Seconds: seconds.toFixed(1),
  "Training cost": trainingCost === undefined ? undefined : formatNumber(trainingCost),
});

const TITLES = { train: "Training", validation: "Validation", test: "Test" };

function scoreCells(rows: "validation" | "test"): (run: RunSummary) => Cells {
  return (run) =>
    Object.fromEntries(
      Object.entries(run[rows] ?? {}).map(([name, score]) => [`${TITLES[rows]} ${name}`, formatNumber(score)]),
    );
}

const baselineCells = ({ baseline }: RunSummary): Cells =>
  baseline
    ? { [`${TITLES[baseline.rows]} ${baseline.evaluator} of the ${baseline.answer}`]: formatNumber(baseline.score) }
    : {};
