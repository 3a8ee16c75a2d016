# A small residual network (He and others, 2016) on the handwritten digits.
data:
  format: csv
  header: false
  dir: ../digits
  train: optdigits.tra.gz
  test: optdigits.tes.gz
inputs:
  image: { type: dense, columns: [0..63], shape: [1, 8, 8], divideBy: 16 }
  label: { type: class, column: 64, classes: 10 }
blocks:
  convNorm:
    defaults: { stride: 1 }
    layers:
      conv: { type: conv, filters: $filters, size: 3, stride: $stride, padding: 1, bias: false }
      norm: { type: batchNorm }
  residual:
    layers:
      first: { type: block, block: convNorm, with: { filters: $filters }, activation: relu }
      second: { type: block, block: convNorm, with: { filters: $filters } }
      sum: { type: add, input: [input, second], activation: relu }
layers:
  stem: { type: block, block: convNorm, with: { filters: 16 }, activation: relu }
  fine: { type: block, block: residual, with: { filters: 16 }, repeat: 2 }
  halve: { type: block, block: convNorm, with: { filters: 32, stride: 2 }, activation: relu }
  coarse: { type: block, block: residual, with: { filters: 32 }, repeat: 2 }
  pool: { type: globalPool, mode: mean }
  out: { type: fc, size: 10 }
cost: { type: crossEntropy, label: label }
evaluators: [accuracy]
optimizer:
  type: sgd
  learningRate: 0.1
  momentum: 0.9
  weightDecay: 0.0005
  schedule: { type: cosine, over: 20 }
train: { passes: 20, batchSize: 64, precision: auto }
