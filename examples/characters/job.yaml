# A small transformer that predicts each character of film reviews from those before it.
data:
  format: text
  window: 64
  tokens: characters
  train: train.txt.gz
  validation: dev.txt.gz
  test: test.txt.gz
inputs:
  text: { type: text, tokens: characters }
blocks:
  transformer:
    layers:
      norm1: { type: layerNorm }
      attend: { type: selfAttention, heads: 4, causal: true }
      middle: { type: add, input: [input, attend] }
      norm2: { type: layerNorm }
      widen: { type: fc, size: 256, activation: gelu }
      narrow: { type: fc, size: 64 }
      sum: { type: add, input: [middle, narrow] }
layers:
  embed: { type: embedding, size: 64 }
  previous: { type: delay } # Each position sees the character before the one that it predicts.
  places: { type: positions }
  stack: { type: block, block: transformer, repeat: 2 }
  norm: { type: layerNorm }
  out: { type: fc, size: 86 }
cost: { type: crossEntropy, label: text }
evaluators: [perplexity]
optimizer: { type: adamW, learningRate: 0.01, clipNorm: 1, schedule: { type: cosine, over: 4, warmup: 100 } }
train: { passes: 4, batchSize: 32, precision: auto, best: perplexity }
generate: { temperature: 0.7, maxLength: 200 }
