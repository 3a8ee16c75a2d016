// Which tokens of a sequence a layer's output can see. A model that predicts its own input must not see the token that
// it predicts, and one that sees only earlier tokens can generate.

import { definitionOf } from "./layers/index.js";
import { EVERY_TOKEN, type ReceptiveField } from "./layers/layer.js";
import type { Node } from "./wiring.js";

const OWN_TOKEN: ReceptiveField = [[0, 0]];

/** The offsets of the tokens of `input` that a token of `output` depends on, by paths through no layer that `isCut`. */
export function receptiveFieldOf(
  nodes: readonly Node[],
  input: string,
  output: string,
  isCut?: (layer: string) => boolean,
): ReceptiveField {
  const seen = new Map([[input, OWN_TOKEN]]);
  const at = (name?: string): ReceptiveField => (name === undefined ? [] : (seen.get(name) ?? []));
  const visit = (node: Node): void => {
    if ("step" in node) {
      const earlier: ReceptiveField = [node.options.reverse ? [1, Infinity] : [-Infinity, -1]];
      // One memory may feed another, so each turn settles at least one more.
      for (let turn = 0; turn <= node.memories.length; turn++) {
        for (const { name, of, start } of node.memories) seen.set(name, [...compose(at(of), earlier), ...at(start)]);
        node.step.forEach(visit);
      }
      seen.set(node.name, at(node.output));
      return;
    }
    const definition = definitionOf(node.options);
    const own = (i: number): ReceptiveField =>
      definition.pools?.(node.options) ? EVERY_TOKEN : (definition.receptiveField?.(node.options, i) ?? OWN_TOKEN);
    const receptiveField = merged(node.sources.flatMap((source, i) => compose(at(source), own(i))));
    for (const name of [node.name, ...(definition.outputs?.(node.options) ?? []).map((part) => `${node.name}.${part}`)])
      seen.set(name, receptiveField.length > 0 && isCut?.(name) ? [] : receptiveField);
  };
  nodes.forEach(visit);
  return at(output);
}

const compose = (a: ReceptiveField, b: ReceptiveField): ReceptiveField =>
  a.flatMap(([from, to]) => b.map(([low, high]) => [from + low, to + high]));

function merged(ranges: ReceptiveField): ReceptiveField {
  const result: [number, number][] = [];
  for (const [from, to] of ranges.toSorted(([a], [b]) => Number(a > b) - Number(a < b))) {
    const last = result.at(-1);
    if (last && from <= last[1] + 1) last[1] = Math.max(last[1], to);
    else result.push([from, to]);
  }
  return result;
}
