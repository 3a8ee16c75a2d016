// Fine-tuning and generation beside transformers and PEFT. Both sides load the same checkpoints, whose weights are
// random, and scull's jobs are those that `scull init` and `scull import` write.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { eventIn, inScratch, noteFailure, printTable, round, script, setting } from "./programs.mjs";

const shape = (vocabulary, hidden, inner, layers, heads) => ({
  vocab_size: vocabulary,
  hidden_size: hidden,
  intermediate_size: inner,
  num_hidden_layers: layers,
  num_attention_heads: heads,
});
const LLAMA = { max_position_embeddings: 2048, tie_word_embeddings: true };

/** The full sizes are those of BERT-base and of Llama 3.2 1B. */
const SIZES = {
  full: {
    bert: { config: shape(30_522, 768, 3072, 12, 12), rows: 64, tokens: 128 },
    lora: {
      config: { ...shape(128_256, 2048, 8192, 16, 32), ...LLAMA, num_key_value_heads: 8 },
      rows: 4,
      tokens: 512,
      rank: 8,
    },
    generate: { prompt: 16, tokens: 256 },
  },
  small: {
    bert: { config: shape(1000, 64, 256, 2, 4), rows: 8, tokens: 32 },
    lora: { config: { ...shape(1000, 64, 256, 2, 4), ...LLAMA, num_key_value_heads: 2 }, rows: 4, tokens: 32, rank: 8 },
    generate: { prompt: 16, tokens: 32 },
  },
};

const TORCH_MODES = ["eager", "autocast"];
/** scull's `mixed` holds the Llama's frozen weights in 16 bits, as the peer's `autocast` does. */
const bitsOf = (precision) => (precision === "mixed" ? 16 : 32);

/** The ids 0 and 1 are the end and the unknown token. */
const words = (count, idAt) => Array.from({ length: count }, (_, at) => `w${2 + idAt(at)}`).join(" ");

/** A command that computes nothing, and so has no device. */
const prepare = (...args) => script("../dist/cli/main.js", ...args);

function timeTraining({ scull }, folder, { config, rows, tokens, rank }, precision) {
  const [file, job] = ["jsonl", "yaml"].map((ending) =>
    join(folder, `${rank ? "lora" : "bert"}-${precision}.${ending}`),
  );
  const lines = Array.from({ length: 4 * rows }, (_, row) => {
    // A completion gets the end token too.
    const text = words(rank ? tokens - 1 : tokens, (at) => (7919 * (row * tokens + at)) % (config.vocab_size - 2));
    return JSON.stringify(rank ? { text } : { text, label: row % 2 });
  });
  writeFileSync(file, lines.join("\n"));
  const adapters = { "lora.bits": bitsOf(precision), "blocks.body.layers.layers.recompute": false };
  const keys = { "train.batchSize": rows, "train.precision": precision, "data.validation": null, "train.best": null };
  const from = rank ? [join(folder, "llama"), "--lora", String(rank)] : [join(folder, "bert")];
  prepare("init", file, "--from", ...from, "--out", job, ...setting({ ...keys, ...(rank && adapters) }));
  const events = scull("time", job);
  return { ...eventIn(events, "time"), weights: eventIn(events, "start")?.weights };
}

function timeGeneration({ flags }, folder, { prompt, tokens }, precision) {
  const run = join(folder, `run-${precision}`);
  const halved = bitsOf(precision) === 16 ? ["body.words", "body.layers"] : [];
  const keys = {
    "generate.maxLength": tokens,
    ...Object.fromEntries(halved.map((name) => [`parameters.${name}`, "{ frozen: true, bits: 16 }"])),
  };
  prepare("import", join(folder, "llama"), "--out", run, ...setting(keys));
  return script(
    "generate.mjs",
    flags.device,
    run,
    words(prompt, (at) => at),
  )[0];
}

/** Figures by mode. Each is printed as it comes, so a run that is cut short still tells. */
function measure(setup, folder, sizes, name) {
  const results = {};
  const note = (mode, figures = {}) => {
    results[mode] = figures;
    console.log(`${name}, ${mode}: ${figures.msPerStep ? `${round(figures.msPerStep)} ms` : "failed"}`);
  };
  for (const mode of TORCH_MODES.filter((one) => setup.modes.includes(one)))
    note(mode, setup.torch("torch_pretrained.py", name, folder, JSON.stringify(sizes), mode)[0]);
  const time = name === "generate" ? timeGeneration : timeTraining;
  for (const precision of setup.precisions) note(precision, time(setup, folder, sizes[name], precision));

  const counts = (key) => Object.values(results).flatMap((figures) => figures[key] ?? []);
  if (new Set(counts("weights")).size > 1)
    noteFailure(`${name} is not one model: its versions train ${counts("weights").join(" and ")} weights`);
  if (counts("tokens").some((count) => count !== sizes[name].tokens))
    noteFailure(`expected ${sizes[name].tokens} new tokens from each side, found ${counts("tokens").join(" and ")}`);
  return results;
}

export function comparePretrained(setup) {
  const sizes = SIZES[setup.flags.small ? "small" : "full"];
  const { bert, lora, generate } = sizes;
  const titles = {
    bert: `BERT, a step of ${bert.rows} × ${bert.tokens} tokens`,
    lora: `Llama with LoRA, a step of ${lora.rows} × ${lora.tokens} tokens`,
    generate: `Llama, generating ${generate.tokens} tokens`,
  };
  const results = inScratch((folder) => {
    const [versions] = setup.torch("torch_pretrained.py", "save", folder, JSON.stringify(sizes));
    if (!versions) {
      noteFailure("pretrained needs a --python with PyTorch, transformers and peft, which make its checkpoints");
      return [];
    }
    console.log(`transformers ${versions.transformers}, PEFT ${versions.peft}`);
    return Object.entries(titles).map(([name, title]) => [title, measure(setup, folder, sizes, name)]);
  });

  function table(title, valueOf, ratios) {
    const rows = results.map(([name, byMode]) => {
      const values = Object.fromEntries(Object.entries(byMode).map(([mode, figures]) => [mode, valueOf(figures)]));
      return [
        name,
        { ...values, ...Object.fromEntries(ratios.map(([a, b]) => [`${a} ÷ ${b}`, values[a] / values[b]])) },
      ];
    });
    printTable(title, rows);
  }
  const pairs = [
    ["eager", "f32"],
    ["autocast", "mixed"],
  ];
  table("Milliseconds, and the peer's time ÷ scull's", ({ msPerStep }) => msPerStep, pairs);
  table(
    "Peak device memory in MiB, and scull's ÷ the peer's",
    ({ peakBytes }) => peakBytes / 2 ** 20,
    pairs.map((pair) => pair.toReversed()),
  );
}
