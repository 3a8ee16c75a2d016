# SASRec (Kang and McAuley, 2018): a causal transformer over a user's films, in which each one predicts the next.
data: { format: csv, train: earlier.csv, test: all.csv, groupBy: userId }
inputs:
  history: { type: ids, column: movieId, sequence: true, maxLength: 128, keep: last }
blocks:
  decoder:
    layers:
      norm1: { type: layerNorm }
      attend: { type: selfAttention, causal: true }
      drop1: { type: dropout, rate: $dropout }
      mixed: { type: add, input: [input, drop1] }
      norm2: { type: layerNorm }
      up: { type: fc, size: 64, activation: relu }
      down: { type: fc, size: 64 }
      drop2: { type: dropout, rate: $dropout }
      out: { type: add, input: [mixed, drop2] }
layers:
  films: { type: embedding, input: history, size: 64, capacity: 32768 }
  scaled: { type: slopeIntercept, slope: 8 }
  places: { type: positions, learned: 128 }
  drop: { type: dropout, rate: 0.3 }
  stack: { type: block, block: decoder, repeat: 2, with: { dropout: 0.3 } }
  query: { type: layerNorm }
parameters:
  films: { initializer: { type: normal, deviation: 0.05 }, optimizer: { type: adagrad, learningRate: 0.03 } }
  places: { initializer: { type: normal, deviation: 0.05 } }
cost: { type: inBatchSoftmax, input: [query, films], item: history }
evaluators: [{ type: recallAtK, k: 50 }, ndcgAtK]
optimizer: { type: adam, learningRate: 0.002 }
train: { passes: 15, batchSize: 8 }
