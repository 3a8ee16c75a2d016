// Times the greedy continuation of one prompt, from its text to the new text, and prints one JSON line.
//   node bench/generate.mjs auto|webgpu|cpu RUN PROMPT
import { openDevice } from "../dist/compute/index.js";
import { encodePrompts } from "../dist/data/index.js";
import { Model } from "../dist/inference/index.js";

const [choice, run, prompt] = process.argv.slice(2);
const WARM_UP_MS = 3000;
const device = await openDevice(choice);
const model = await Model.load(run, device);
const predictor = await model.predictor({}, (name) => name);

async function generate() {
  const began = performance.now();
  const predictions = [];
  const rows = encodePrompts(predictor.spec, predictor.encoding, [prompt], predictor.selection);
  for await (const batch of predictor.predictPieces([rows], "the prompt", predictor.settingsWith({})))
    predictions.push(...batch);
  return { msPerStep: performance.now() - began, tokens: predictions[0].output.length };
}

await generate();
for (const began = performance.now(); performance.now() - began < WARM_UP_MS;) await generate();
const runs = [];
while (runs.length < 5) runs.push(await generate());
const median = runs.toSorted((a, b) => a.msPerStep - b.msPerStep)[2];
console.log(JSON.stringify({ ...median, peakBytes: device.peakBytes || undefined }));
await device.close();
