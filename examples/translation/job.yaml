# English to Turkish, by an encoder and a decoder that attends to it (Bahdanau and others, 2015).
data:
  format: tsv
  header: false
  train: train.tsv.gz
  validation: dev.tsv.gz
  test: test.tsv.gz
inputs:
  english: { type: text, column: 0, tokens: spaces }
  turkish: { type: text, column: 1, tokens: spaces, lowercase: false, end: true }
layers:
  source: { type: embedding, input: english, size: 64 }
  encoder: { type: gru, size: 64, bidirectional: true }
  summary: { type: sequencePool, mode: mean }
  target: { type: embedding, input: turkish, size: 64 }
  previous: { type: delay } # Each step sees the word before the one that it predicts.
  decoder:
    type: recurrentGroup
    memories:
      state: { of: cell, size: 128, start: summary }
    step:
      focus: { type: attention, input: [state, encoder], size: 32 }
      seen: { type: concat, input: [previous, focus] }
      cell: { type: gruStep, input: [seen, state] }
      all: { type: concat, input: [cell, seen] }
  hidden: { type: fc, size: 96, activation: tanh }
  drop: { type: dropout, rate: 0.3 }
  out: { type: fc, size: 1890 }
cost: { type: crossEntropy, label: turkish }
evaluators: [perplexity]
optimizer: { type: adam, learningRate: 0.005, clipNorm: 1, schedule: { type: cosine, over: 10 } }
train: { passes: 10, batchSize: 32, best: perplexity }
generate: { beam: 4, maxLength: 50 }
