// A generative adversarial network (Goodfellow and others, 2014) that learns a ring of eight Gaussians.
// Usage: node gan.mjs [SEED]
import { openEngine } from "scull";
import * as t from "scull/tensor";

const [ROWS, NOISE, STEPS, SAMPLES] = [256, 4, 3000, 4096];
const [MODES, RADIUS, DEVIATION] = [8, 2, 0.05];
const seed = Number(process.argv[2] ?? 1);

let state = seed;
const uniform = () => ((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) + 0.5) / 2 ** 32;
const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
const centres = Array.from({ length: MODES }, (_, i) => (2 * Math.PI * i) / MODES).map((angle) => [
  RADIUS * Math.cos(angle),
  RADIUS * Math.sin(angle),
]);
const drawNormal = (length, deviation = 1) => Array.from({ length }, () => deviation * normal());
const drawReal = (rows, deviation) =>
  Array.from({ length: rows }, () =>
    centres[Math.floor(uniform() * MODES)].map((x) => x + deviation * normal()),
  ).flat();

const engine = await openEngine({ seed });
const hidden = { type: "fc", size: 64, activation: "relu" };
const layersFor = (size) => ({ first: hidden, second: hidden, third: hidden, out: { type: "fc", size } });
const generator = await engine.network({ inputs: { noise: [NOISE] }, layers: layersFor(2) });
const critic = await engine.network({ inputs: { point: [2] }, layers: layersFor(1) });

const optimizer = {
  type: "adam",
  learningRate: 0.002,
  beta1: 0.5,
  schedule: { type: "cosine", unit: "step", over: STEPS },
};
const logitOfFakes = ({ noise, blur }) => critic.apply({ point: t.add(generator.apply({ noise }), blur) });
const fakes = { noise: [ROWS, NOISE], blur: [ROWS, 2] };
const trainCritic = await engine.minimize(
  { trains: [critic], optimizer, inputs: { real: [ROWS, 2], ...fakes } },
  (inputs) => t.mean(t.add(t.softplus(t.neg(critic.apply({ point: inputs.real }))), t.softplus(logitOfFakes(inputs)))),
);
const trainGenerator = await engine.minimize({ trains: [generator], optimizer, inputs: fakes }, (inputs) =>
  t.mean(t.softplus(t.neg(logitOfFakes(inputs)))),
);

for (let step = 1; step <= STEPS; step++) {
  // Both kinds of point are blurred, less and less, so that the generator finds every mode before it sharpens any.
  const spread = Math.max(0, 1 - (1.5 * step) / STEPS) ** 2;
  const drawFakes = () => ({ noise: drawNormal(ROWS * NOISE), blur: drawNormal(ROWS * 2, spread) });
  const criticCost = await trainCritic({ real: drawReal(ROWS, Math.hypot(DEVIATION, spread)), ...drawFakes() });
  const generatorCost = await trainGenerator(drawFakes());
  if (step % 500 === 0)
    console.log(`Step ${step}: critic ${criticCost.toFixed(3)}, generator ${generatorCost.toFixed(3)}`);
}

const sample = await engine.compile({ noise: [SAMPLES, NOISE] }, (inputs) => generator.apply(inputs));
const points = await sample({ noise: drawNormal(SAMPLES * NOISE) });
await engine.close();

// A sample is on a mode if it lies within three deviations of its centre.
const shares = centres.map(([x, y]) => {
  let near = 0;
  for (let i = 0; i < SAMPLES; i++)
    near += Number(Math.hypot(points[2 * i] - x, points[2 * i + 1] - y) < 3 * DEVIATION);
  return `${((100 * near) / SAMPLES).toFixed(1)}%`;
});
console.log(`Samples on each mode: ${shares.join(" ")}`);
