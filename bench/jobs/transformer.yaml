# A causal transformer that gives each of 256 tokens a class, as a language model of bytes does.
data: { format: random, rows: 512 }
inputs:
  tokens: { type: ids, sequence: true, maxLength: 256, below: 256 }
  label: { type: class, sequence: true, maxLength: 256, classes: 256 }
blocks:
  transformer:
    layers:
      norm1: { type: layerNorm }
      attend: { type: selfAttention, heads: 6, causal: true }
      middle: { type: add, input: [input, attend] }
      norm2: { type: layerNorm }
      widen: { type: fc, size: 1536, activation: gelu }
      narrow: { type: fc, size: 384 }
      sum: { type: add, input: [middle, narrow] }
layers:
  embed: { type: embedding, input: tokens, rows: 256, size: 384 }
  places: { type: positions, learned: 256 }
  stack: { type: block, block: transformer, repeat: 6 }
  norm: { type: layerNorm }
  out: { type: fc, size: 256 }
cost: { type: crossEntropy, label: label }
optimizer: { type: sgd, learningRate: 0.0001, momentum: 0.9 }
train: { batchSize: 64 }
