# ResNet-18 (He and others, 2016), with the stem that is usual for 32 × 32 images.
data: { format: random, rows: 2048 }
inputs:
  image: { type: dense, shape: [3, 32, 32], dtype: uint8, divideBy: 255 }
  label: { type: class, classes: 10 }
blocks:
  convNorm:
    defaults: { size: 3, stride: 1, padding: 1 }
    layers:
      conv: { type: conv, filters: $filters, size: $size, stride: $stride, padding: $padding, bias: false }
      norm: { type: batchNorm }
  keep:
    layers:
      first: { type: block, block: convNorm, with: { filters: $filters }, activation: relu }
      second: { type: block, block: convNorm, with: { filters: $filters } }
      sum: { type: add, input: [input, second], activation: relu }
  halve:
    layers:
      first: { type: block, block: convNorm, with: { filters: $filters, stride: 2 }, activation: relu }
      second: { type: block, block: convNorm, with: { filters: $filters } }
      skip: { type: block, block: convNorm, input: input, with: { filters: $filters, size: 1, stride: 2, padding: 0 } }
      sum: { type: add, input: [skip, second], activation: relu }
layers:
  stem: { type: block, block: convNorm, input: image, with: { filters: 64 }, activation: relu }
  keep1: { type: block, block: keep, with: { filters: 64 }, repeat: 2 }
  halve2: { type: block, block: halve, with: { filters: 128 } }
  keep2: { type: block, block: keep, with: { filters: 128 } }
  halve3: { type: block, block: halve, with: { filters: 256 } }
  keep3: { type: block, block: keep, with: { filters: 256 } }
  halve4: { type: block, block: halve, with: { filters: 512 } }
  keep4: { type: block, block: keep, with: { filters: 512 } }
  pool: { type: globalPool, mode: mean }
  out: { type: fc, size: 10 }
cost: { type: crossEntropy, label: label }
optimizer: { type: sgd, learningRate: 0.0001, momentum: 0.9 }
train: { batchSize: 256 }
