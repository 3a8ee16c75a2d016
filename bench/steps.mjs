// The time and memory of a training step, for each model in each mode, and their ratios to the peers'.
import { spawnSync } from "node:child_process";
import { eventIn, here, noteFailure, printTable, round, setting } from "./programs.mjs";

/** The models that js-step.mjs has. */
const JS_MODELS = ["mlp", "lenet", "smallnet", "alexnet", "lstm", "ctr"];
/** Their names in torch_step.py. */
const TORCH_MODES = { eager: "eager", autocast: "mixed", graph: "graph", compile: "compile" };
const JS_MODES = ["jax", "tfjs"];
const JS_LIMIT_SECONDS = 300;

function timeScull({ scull, flags: { batch } }, model, precision) {
  const sizes = batch && { "train.batchSize": batch, "data.rows": 4 * batch };
  const events = scull("time", here(`jobs/${model}.yaml`), ...setting({ "train.precision": precision, ...sizes }));
  return { ...eventIn(events, "time"), weights: eventIn(events, "start")?.weights };
}

/** That a library cannot train a model is a result, and no failure of the run. */
function timeJs({ flags }, model, peer) {
  const line = [here("js-step.mjs"), flags["js-peers"], peer, model, ...(flags.batch ? [flags.batch] : [])];
  const limits = { timeout: 1000 * JS_LIMIT_SECONDS, killSignal: "SIGKILL" };
  const { stdout, error, signal, status } = spawnSync(process.execPath, line, { encoding: "utf8", ...limits });
  const [result] = stdout.match(/^\{.*\}$/m) ?? [];
  if (result) return JSON.parse(result);
  return { error: error ? `no result in ${JS_LIMIT_SECONDS} s` : `ended with ${signal ?? status}` };
}

/** Figures by model and mode. Each is printed as it comes, so a run that is cut short still tells. */
function measure(setup, models) {
  const { flags, device, modes, precisions, torch } = setup;
  const results = Object.fromEntries(models.map((model) => [model, {}]));
  const note = (model, mode, figures) => {
    results[model][mode] = figures;
    console.log(
      `${model}, ${mode}: ${figures.msPerStep ? `${round(figures.msPerStep)} ms` : (figures.error ?? "failed")}`,
    );
  };

  const torchModes = modes.flatMap((mode) => TORCH_MODES[mode] ?? []);
  for (const line of torch(
    "torch_step.py",
    ...models,
    `--modes=${torchModes}`,
    ...(flags.batch ? [`--batch=${flags.batch}`] : []),
  )) {
    note(
      line.model,
      Object.keys(TORCH_MODES).find((mode) => TORCH_MODES[mode] === line.mode),
      line,
    );
    if (line.error) process.exitCode = 1;
  }
  for (const model of models) {
    for (const precision of precisions) note(model, precision, timeScull(setup, model, precision));
    const counts = new Set(Object.values(results[model]).flatMap(({ weights }) => weights ?? []));
    if (counts.size > 1)
      noteFailure(`${model} is not one model: its versions have ${[...counts].join(" and ")} weights`);
    if (device === "cpu" && flags["js-peers"] && JS_MODELS.includes(model))
      for (const peer of JS_MODES.filter((mode) => modes.includes(mode))) note(model, peer, timeJs(setup, model, peer));
  }
  return results;
}

export function compareSteps(setup, models) {
  const results = measure(setup, models);
  const ms = (model, mode) => results[model]?.[mode]?.msPerStep;
  const best = (model, modes) => Math.min(...modes.flatMap((mode) => ms(model, mode) ?? []));
  const mebibytes = (model, mode) => results[model][mode]?.peakBytes / 2 ** 20;
  const byModel = (cellsOf) => models.map((model) => [model, cellsOf(model)]);
  const across = (modes, cell) => Object.fromEntries(modes.map((mode) => [mode, cell(mode)]));

  printTable(
    "Milliseconds a step",
    byModel((model) => across(setup.modes, (mode) => ms(model, mode))),
  );
  const ratios = (model) => ({
    defaults: ms(model, "eager") / ms(model, "f32"),
    ...(setup.device !== "cpu" && {
      "each side's best": best(model, Object.keys(TORCH_MODES)) / best(model, ["f32", "mixed"]),
    }),
    ...across(JS_MODES, (peer) => ms(model, peer) / ms(model, "f32")),
  });
  printTable("The peer's time ÷ scull's", byModel(ratios));
  printTable(
    "Peak device memory, in MiB",
    byModel((model) => ({
      ...across(setup.modes, (mode) => mebibytes(model, mode)),
      "f32 ÷ eager": mebibytes(model, "f32") / mebibytes(model, "eager"),
      "mixed ÷ autocast": mebibytes(model, "mixed") / mebibytes(model, "autocast"),
    })),
  );
}
