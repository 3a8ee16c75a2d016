// A report's pictures of a classifier: its confusion matrix, with a row for each actual class, and its ROC curve.

import { formatPercent } from "../util/index.js";
import { drawChart, roundAxis } from "./chart.js";
import type { Classification } from "./classification.js";
import { formatValue, formatWeight, shorten } from "./format.js";
import { card, type Markup, markup, svg } from "./markup.js";

/** With more classes, the matrix takes the page's whole width, and its cells are too small for numbers. */
const FEW_CLASSES = 12;
const MAX_LABEL_LENGTH = 32;
const MAX_NAME_LENGTH = 60;
/** The width of a label's letter, in a font of fixed width. */
const LETTER = 6.1;

export function drawClassification(classification: Classification): Markup {
  const { source, names, others, mistakes, roc } = classification;
  const isLarge = names.length > FEW_CLASSES;
  const scope = others > 0 && `; the commonest ${names.length - 1} classes`;
  const rows = mistakes.map(
    ([actual, predicted, count]) =>
      markup`<tr><td>${shorten(actual, MAX_NAME_LENGTH)}</td><td>${shorten(predicted, MAX_NAME_LENGTH)}</td><td class="number">${formatWeight(count)}</td></tr>`,
  );
  const list =
    isLarge &&
    rows.length > 0 &&
    markup`<table><tr><th>Most often, this class</th><th>is taken for</th><th class="number">times</th></tr>${rows}</table>`;
  const matrix = card(
    "Confusion matrix",
    [source, scope],
    [drawMatrix(classification, isLarge), list],
    isLarge ? "matrix wide" : "matrix",
  );
  if (!roc) return matrix;

  const axis = roundAxis([0, 1]);
  const label = "The true positive rate by the false positive rate";
  const chance = { kind: "chance", points: [0, 1].map((rate) => [rate, rate] as const) };
  const lines = [chance, { kind: "train", points: roc.points }];
  const chart = drawChart({ label, width: 340, height: 220, x: axis, y: axis }, lines);
  const caption = markup`<p>${label}, for class ${shorten(names[1], MAX_NAME_LENGTH)}</p>`;
  const curve = card("ROC curve", `${source}; area ${formatValue(roc.area)}`, [chart, caption], "roc");
  return markup`<div class="stack">${curve}${matrix}</div>`;
}

function drawMatrix({ names, cells, others }: Classification, isLarge: boolean): Markup {
  const size = isLarge
    ? Math.max(11, Math.min(22, Math.floor(800 / names.length)))
    : Math.min(72, Math.max(28, 290 / names.length));
  const [labels, titles] = [MAX_LABEL_LENGTH, MAX_NAME_LENGTH].map((max) => names.map((name) => shorten(name, max)));
  const longest = LETTER * Math.max(...labels.map(({ length }) => length));
  const isUpright = longest < size;
  const left = longest + 26;
  const top = (isUpright ? 10 : longest) + 26;
  const side = size * names.length;
  const totals = names.map(() => 0);
  for (const [actual, , count] of cells) totals[actual] += count;

  const edges = labels.map((label, i) => {
    const middle = (i + 0.5) * size;
    const title = markup`<title>${titles[i]}</title>`;
    const column = isUpright
      ? markup`<text class="label middle" x="${middle}" y="-10">${label}${title}</text>`
      : markup`<text class="label" transform="translate(${middle} -6) rotate(-90)">${label}${title}</text>`;
    return markup`<text class="label end" x="-6" y="${middle}">${label}${title}</text>${column}`;
  });
  const grid = names.map((_, i) => markup`M0 ${i * size}h${side}M${i * size} 0v${side}`);
  const squares = cells.map(([actual, predicted, count]) => {
    const x = predicted * size;
    const y = actual * size;
    const share = count / totals[actual];
    const isMerged = others > 0 && actual === names.length - 1;
    const kind = actual !== predicted ? "wrong" : isMerged ? "mixed" : "right";
    // The square root keeps a rare mistake visible.
    const depth = 0.1 + 0.9 * Math.sqrt(share);
    const title = `${titles[actual]} as ${titles[predicted]}: ${formatWeight(count)} (${formatPercent(share)})`;
    const text = formatWeight(count).length * LETTER < size ? formatWeight(count) : `${Math.round(100 * share)}%`;
    return [
      markup`<rect class="${kind}" x="${x}" y="${y}" width="${size}" height="${size}" opacity="${depth}"><title>${title}</title></rect>`,
      !isLarge &&
        markup`<text class="count middle ${depth > 0.7 && "inverse"}" x="${x + size / 2}" y="${y + size / 2}">${text}</text>`,
    ];
  });
  return svg(
    left + side + 1,
    top + side + 1,
    "How often each class is taken for each",
    markup`<g transform="translate(${left} ${top})"><rect class="ground" width="${side}" height="${side}"/>${squares}<path class="gap" d="${grid}"/>${edges}
<text class="tick middle" x="${side / 2}" y="${7 - top}">predicted</text>
<text class="tick middle" transform="translate(${7 - left} ${side / 2}) rotate(-90)">actual</text></g>`,
  );
}
