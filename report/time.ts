// A report's picture of where trainer 0's time went.

import { formatPercent, type Phase, plural } from "../util/index.js";
import { formatDuration } from "./format.js";
import { card, type Markup, markup } from "./markup.js";
import type { ReportSnapshot } from "./snapshot.js";

const MEANINGS: Readonly<Record<Phase, string>> = {
  device: "waiting for kernels",
  host: "preparing batches and commands",
  wire: "pushing and pulling",
  waiting: "for other trainers",
  checkpoint: "saving the state and the model",
  test: "scoring validation and test data",
};

export function drawTime({ phases, step, firstStep, trainers }: ReportSnapshot): Markup | undefined {
  const steps = step - firstStep;
  if (steps === 0) return undefined;
  const taken = (Object.keys(MEANINGS) as Phase[]).filter((phase) => phases[phase] > 0);
  const total = taken.reduce((ms, phase) => ms + phases[phase], 0);
  const bar = taken.map(
    (phase) => markup`<span class="${phase}" style="width: ${(100 * phases[phase]) / total}%"></span>`,
  );
  const rows = taken.map(
    (phase) => markup`<tr><td><span class="key ${phase}">${phase}</span><p>${MEANINGS[phase]}</p></td>
<td class="number">${formatDuration(phases[phase] / steps)}</td><td class="number">${formatPercent(phases[phase] / total)}</td></tr>`,
  );
  const scope = `The mean of ${plural(steps, "step")}${trainers > 1 ? " on trainer 0" : ""}, which took ${formatDuration(total)}`;
  const content = markup`<div class="bar">${bar}</div><table>${rows}</table><p>${scope}</p>`;
  return card("Where a step's time went", formatDuration(total / steps), content, "time");
}
