// Every layer, activation and cost: autodiff against finite differences in float64, and then each back end's compiled
// training step against that gradient.
import { describe, expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { activations } from "../../dist/gradientmachine/activations.js";
import { costSchema } from "../../dist/gradientmachine/costs/index.js";
import { Feed } from "../../dist/gradientmachine/feed.js";
import { compileTraining, type Network } from "../../dist/gradientmachine/index.js";
import { layerSchema } from "../../dist/gradientmachine/layers/index.js";
import type { Kind } from "../support/devices.js";
import { models } from "./models/index.js";
import {
  classes,
  dense,
  LENGTHS,
  machineWith,
  type Model,
  networkOf,
  normals,
  randomRows,
  relativeError,
} from "./support.js";

const [ROWS, FEWER_ROWS] = [5, 3];
const SEED = 7;
/** A slice from the middle of a larger batch. */
const POSITION = { step: 4, firstRow: 2, batchRows: 11, totals: [17, 5, 9] };

const weightsOf = ({ parameters, frozen }: Network) =>
  Object.fromEntries(
    [...parameters, ...frozen].map(({ name, shape }) => [name, normals(t.product(shape), name).map((x) => x / 2)]),
  );

/** A slice's share of the batch's mean cost, in float64 and in a graph with no room for any other row or token. */
function exactly(network: Network, rows: number) {
  const feed = new Feed(network.inputs, rows, Math.max(...LENGTHS.slice(0, rows)));
  const parameters = new Map(network.parameters.map(({ name, shape }) => [name, new t.Variable(shape)]));
  const statistics = new Map(network.buffers.map(({ name, shape }) => [name, new t.Variable(shape)]));
  const graph = network.graph(feed, {
    training: true,
    seed: SEED,
    find: (name) => parameters.get(name) ?? statistics.get(name)!,
  });
  const cost = t.div(network.summedCost(graph), POSITION.batchRows);
  const gradients = t.gradients(cost, [...parameters.values()]);

  const first = weightsOf(network);
  const values = new Map<t.Tensor, ArrayLike<number>>();
  const weights = [...parameters].map(([name, variable]) => {
    values.set(variable, Float64Array.from(first[name]));
    return values.get(variable) as Float64Array;
  });
  for (const { name } of network.frozen) values.set(statistics.get(name)!, first[name]);
  const recorder = { write: (variable, data) => void values.set(variable, data) } as t.Device;
  feed.write(recorder, { values: randomRows(network, rows), rows }, POSITION);
  return {
    weights,
    cost: () => t.evaluateReference([cost], values)[0][0],
    gradients: t.evaluateReference(gradients, values),
  };
}

export function testTable() {
  test("the table has every layer, activation and cost", () => {
    const within = (holder): Model["layers"][string][] =>
      Object.values<Model["layers"][string]>(holder.layers ?? holder.step ?? {}).flatMap((layer) => [
        layer,
        ...within(layer),
      ]);
    const layers = Object.values(models).flatMap((model) =>
      [model, ...Object.values(model.blocks ?? {})].flatMap(within),
    );
    const typesOf = ({ options }) => new Set(options.map((schema) => schema.shape.type.value));
    expect(new Set(layers.map(({ type }) => type))).toEqual(typesOf(layerSchema));
    expect(new Set(layers.flatMap(({ activation }) => activation ?? []))).toEqual(new Set(Object.keys(activations)));
    const costs = Object.values(models).flatMap((model) => networkOf(model).objectives);
    expect(new Set(costs.map(({ options }) => options.type))).toEqual(typesOf(costSchema));
  });

  describe("finite differences", () => {
    test.for(Object.entries(models))("%s", ([, model]) => {
      const STEP = 1e-5;
      const network = networkOf(model);
      const { weights, cost, gradients } = exactly(network, ROWS);
      for (const [p, values] of weights.entries()) {
        const slopes = values.map((value, i) => {
          const [above, below] = [STEP, -STEP].map((nudge) => ((values[i] = value + nudge), cost()));
          values[i] = value;
          return (above - below) / (2 * STEP);
        });
        expect(relativeError(gradients[p], slopes), network.parameters[p].name).toBeLessThan(1e-6);
      }
    });
  });
}

async function expectStepToMatch(device: t.Device, model: Model, precision: t.Precision) {
  const network = networkOf(model);
  const machine = await machineWith(network, device, weightsOf(network));
  const step = await compileTraining(machine, { rows: ROWS, longest: 5, precision, seed: SEED });
  const [scale] = await device.read(step.lossScale.state);
  // The rows that a short batch leaves over hold data too, which must count for nothing.
  const values = randomRows(network, ROWS);

  for (const rows of [ROWS, FEWER_ROWS]) {
    const expected = exactly(network, rows);
    await step.run({ values, rows }, POSITION);
    const cost = (await step.takeCost()) / POSITION.batchRows;
    expect(relativeError([cost], [expected.cost()]), `the cost of ${rows} rows`).toBeLessThan(t.TOLERANCE[precision]);
    for (const [p, parameter] of network.layout.parameters.entries()) {
      const found = (await step.gradients.read(parameter)).map((value) => value / scale);
      const error = relativeError(found, expected.gradients[p]);
      expect(error, `${parameter.name} from ${rows} rows`).toBeLessThan(t.TOLERANCE[precision]);
    }
  }

  await step.run({ values, rows: 0 }, POSITION);
  const ofNoRows = [await step.takeCost(), ...(await step.gradients.read(network.layout.shard(0, 1)))];
  expect(ofNoRows.filter((value) => value !== 0)).toEqual([]);
}

export function testTrainingStep(device: () => t.Device, kind: Kind) {
  test.for(Object.entries(models))("%s", ([, model]) => expectStepToMatch(device(), model, "f32"));

  if (kind === "webgpu") {
    test("mixed precision gives the gradient times the loss scale", ({ skip }) => {
      skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");
      const inputs = { x: dense(3), label: classes(3) };
      const model = { inputs, layers: { out: { type: "fc", size: 3 } }, cost: "crossEntropy" };
      return expectStepToMatch(device(), model, "mixed");
    });
  }
}
