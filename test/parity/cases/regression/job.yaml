data: { format: jsonl, train: rows.jsonl, test: rows.jsonl }
inputs:
  x: { type: dense, shape: [5] }
  label: { type: dense, shape: [2] }
layers:
  gate: { type: fc, size: 7, activation: sigmoid }
  mix: { type: fc, size: 4, activation: softmax, bias: false }
  out: { type: fc, size: 2 }
cost: { type: squaredError, label: label }
optimizer: { type: adamW, learningRate: 0.1, schedule: { type: step, every: 7, unit: step } }
train: { passes: 3, batchSize: 8, shuffle: false }
