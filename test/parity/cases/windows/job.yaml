data: { format: jsonl, train: rows.jsonl, test: rows.jsonl }
inputs:
  image: { type: dense, shape: [2, 6, 7], dtype: uint8, divideBy: 128 }
  extra: { type: dense, shape: [3] }
  label: { type: class, classes: 2 }
layers:
  conv: { type: conv, input: image, filters: 3, size: [2, 1], stride: [1, 2], padding: [1, 0], bias: false }
  pool: { type: maxPool, size: [3, 2], stride: [2, 1], padding: 1 }
  both: { type: concat, input: [pool, extra] }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: label }
optimizer:
  type: sgd
  learningRate: 0.05
  momentum: 0.8
  nesterov: true
  weightDecay: 0.1
  clipNorm: 0.6
  schedule: { type: step, every: 2, factor: 0.5 }
train: { passes: 3, batchSize: 8, shuffle: false }
