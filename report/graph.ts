// A report's picture of the model: a box for each layer, top to bottom. An edge that skips boxes runs in a lane beside them.

import { formatLayerShape } from "../gradientmachine/index.js";
import { formatCount, plural } from "../util/index.js";
import { shorten } from "./format.js";
import { card, type Markup, markup, svg } from "./markup.js";
import type { ReportSnapshot } from "./snapshot.js";

const WIDTH = 310;
const HEIGHT = 36;
const PITCH = 46;
const LANE = 8;
/** Further edges share lanes. */
const MAX_LANES = 12;

interface Edge {
  readonly from: number;
  readonly to: number;
}

function edgesOf(layers: ReportSnapshot["layers"]): Edge[] {
  const indices = new Map(layers.flatMap(({ name, role }, i) => (role === "cost" ? [] : [[name, i] as const])));
  // A further output, such as a recurrent layer's last state, is named after its layer.
  const indexOf = (name: string): number => indices.get(name) ?? indices.get(name.slice(0, name.lastIndexOf(".")))!;
  return layers.flatMap(({ inputs }, to) => [...new Set(inputs.map(indexOf))].map((from) => ({ from, to })));
}

/** Short edges get the inner lanes. Edges that end in the same box may share a lane. */
function assignLanes(edges: readonly Edge[]): Edge[][] {
  const ends = ({ from, to }: Edge): number[] => [Math.min(from, to), Math.max(from, to)];
  const clash = (a: Edge, b: Edge): boolean => a.to !== b.to && ends(a)[0] < ends(b)[1] && ends(b)[0] < ends(a)[1];
  const lanes: Edge[][] = [];
  for (const edge of edges.toSorted((a, b) => Math.abs(a.to - a.from) - Math.abs(b.to - b.from))) {
    const free = lanes.findIndex((lane) => !lane.some((other) => clash(edge, other)));
    (lanes[free < 0 ? Math.min(lanes.length, MAX_LANES - 1) : free] ??= []).push(edge);
  }
  return lanes;
}

export function drawGraph({ layers }: ReportSnapshot): Markup {
  const edges = edgesOf(layers);
  const lanes = assignLanes(edges.filter(({ from, to }) => to !== from + 1));
  const left = 1 + (lanes.length > 0 ? 10 + LANE * lanes.length : 0);
  const direct = edges
    .filter(({ from, to }) => to === from + 1)
    .map(
      ({ from }) =>
        markup`<path class="edge" d="M${WIDTH / 2} ${from * PITCH + HEIGHT}v${PITCH - HEIGHT}m-3 -4l3 4l3 -4"/>`,
    );
  const skipping = lanes.flatMap((lane, i) =>
    lane.map(({ from, to }) => {
      const x = -10 - LANE * (i + 1);
      const start = from * PITCH + HEIGHT - 12;
      const end = to * PITCH + 12;
      const bend = to > from ? 6 : -6;
      return markup`<path class="edge" d="M0 ${start}H${x + 6}q-6 0 -6 ${bend}V${end - bend}q0 ${bend} 6 ${bend}H0m-4 -3l4 3l-4 3"/>`;
    }),
  );
  const boxes = layers.map((layer, i) => {
    const { name, role, type, activation, inputs, parameters } = layer;
    const kind =
      role === "layer" ? [type, activation ?? []].flat().join(", ") : name === type ? role : `${type} ${role}`;
    const title = inputs.length > 0 ? `${name} reads ${inputs.join(", ")}` : name;
    return markup`<g class="node ${role}" transform="translate(0 ${i * PITCH})"><title>${title}</title><rect width="${WIDTH}" height="${HEIGHT}" rx="6"/>
<text class="name" x="10" y="12">${shorten(name, 26)}</text><text class="tick" x="10" y="26">${kind}</text>
<text class="shape end" x="${WIDTH - 10}" y="12">${formatLayerShape(layer)}</text><text class="tick end" x="${WIDTH - 10}" y="26">${parameters > 0 && formatCount(parameters)}</text></g>`;
  });
  const content = markup`<g transform="translate(${left} 1)">${direct}${skipping}${boxes}</g>`;
  const height = layers.length * PITCH - (PITCH - HEIGHT) + 2;
  const total = layers.reduce((count, { parameters }) => count + parameters, 0);
  const picture = svg(left + WIDTH + 1, height, "The model's layers", content);
  return card("Model", plural(total, "parameter"), picture, "model");
}
