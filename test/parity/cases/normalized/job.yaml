data: { format: jsonl, train: rows.jsonl, test: rows.jsonl }
inputs:
  x: { type: dense, shape: [5] }
  label: { type: class, classes: 3 }
layers:
  hidden: { type: fc, size: 6, bias: false }
  norm: { type: batchNorm, activation: tanh }
  out: { type: fc, size: 3 }
cost: { type: crossEntropy, label: label }
optimizer: { type: adam }
train: { passes: 3, batchSize: 8, shuffle: false }
