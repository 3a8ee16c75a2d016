// A report as one self-contained HTML page.

import { createHash } from "node:crypto";
import { formatCount, plural } from "../util/index.js";
import { drawCurves } from "./curves.js";
import { formatValue } from "./format.js";
import { drawGraph } from "./graph.js";
import { Markup, markup } from "./markup.js";
import { drawClassification } from "./matrix.js";
import { drawRegression } from "./regression.js";
import { embed, type ReportSnapshot } from "./snapshot.js";
import { STYLE } from "./style.js";
import { drawTime } from "./time.js";

const RELOAD_MS = 3000;
/** A live run writes its page at least once a minute, so an older page suggests a killed one. */
const STALE_MS = 180_000;

const RELOAD_SCRIPT = `
const { writtenMs } = JSON.parse(document.getElementById("snapshot").textContent);
document.getElementById("silence").hidden = Date.now() - writtenMs < ${STALE_MS};
setTimeout(() => location.reload(), ${RELOAD_MS});
`;

const POLICY = `default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-${createHash("sha256").update(RELOAD_SCRIPT).digest("base64")}'`;

type Score = readonly [name: string, score: number | null];

function drawFigures({ test, curves, pass, passes, step, bestPass }: ReportSnapshot): Markup[] {
  const latest = (start: string): Score[] =>
    Object.entries(curves).flatMap(([tag, curve]) =>
      curve.length > 0 && tag.startsWith(start) ? [[tag.replace("/", " "), curve.at(-1)![1]] as const] : [],
    );
  const scores = test
    ? Object.entries(test).map(([name, score]): Score => [`test ${name}`, score])
    : latest("validation/");
  // The first figure stands out, and an evaluator says more than the cost.
  const figures = [
    ...[...scores.slice(1), ...scores.slice(0, 1), ...latest("train/cost")].map(([name, score]) => [
      name,
      score === null ? "undefined" : formatValue(score),
    ]),
    ["passes", formatCount(pass) + (Number.isFinite(passes) ? ` of ${formatCount(passes)}` : "")],
    ...(bestPass ? [["best pass", formatCount(bestPass)]] : []),
    ["steps", formatCount(step)],
  ];
  return figures.map(([name, value]) => markup`<div><dt>${name}</dt><dd>${value}</dd></div>`);
}

export function drawPage(snapshot: ReportSnapshot): string {
  const { name, state, failure, rows, optimizer, trainers, hardware, firstStep, writtenMs, heads = [] } = snapshot;
  const setting = [
    Number.isFinite(snapshot.passes) ? plural(rows, "row") : "a stream",
    optimizer,
    trainers > 1 && plural(trainers, "trainer"),
    hardware,
    firstStep > 0 && `continued from step ${formatCount(firstStep)}`,
  ];
  const written = `${new Date(writtenMs).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const predictions = heads.map((head) =>
    "regression" in head ? drawRegression(head.regression) : drawClassification(head.classification),
  );
  const isLive = state === "training";
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${name}: ${state}</title>
<style>${new Markup(STYLE)}</style>
</head>
<body>
<header><h1>${name}</h1><span class="state ${state}">${state}</span><p>${setting.filter(Boolean).join(" · ")}</p></header>
${failure !== undefined && markup`<p class="alert">${failure}</p>`}
${(snapshot.warnings ?? []).map((warning) => markup`<p class="alert">Warning: ${warning}</p>`)}
${isLive && markup`<p class="alert" id="silence" hidden>No news since ${written}. The run may be recovering, or may have been killed.</p>`}
<dl>${drawFigures(snapshot)}</dl>
<div class="curves">${drawCurves(snapshot)}</div>
<div class="details">${predictions}${drawGraph(snapshot)}${drawTime(snapshot)}</div>
<footer><p>Curves are by step. Written by scull at ${written}.</p></footer>
${embed(snapshot)}
${isLive && markup`<script>${new Markup(RELOAD_SCRIPT)}</script>`}
</body>
</html>
`.source;
}
