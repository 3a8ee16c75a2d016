// An LSTM that tags eight real sentences, of 5 to 19 words.
import { readFileSync } from "node:fs";
import { join } from "node:path";

export const taggerFiles = {
  "atis.conllu": readFileSync(join(import.meta.dirname, "../fixtures/data/atis.conllu")),
  "job.yaml": `data: { format: conll, train: atis.conllu, test: atis.conllu }
inputs:
  words: { type: text, column: form }
  tags: { type: class, sequence: true, column: upos }
layers:
  embed: { type: embedding, input: words, size: 6 }
  rnn: { type: lstm, size: 8 }
  out: { type: fc, size: 11 }
cost: { type: crossEntropy, label: tags }
optimizer: { type: sgd, learningRate: 1 }
train: { batchSize: 8 }
`,
};
