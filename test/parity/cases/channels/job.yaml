data: { format: jsonl, train: rows.jsonl, test: rows.jsonl }
inputs:
  image: { type: dense, shape: [2, 5, 4] }
  label: { type: dense, shape: [3, 2, 2] }
layers:
  conv: { type: conv, filters: 3, size: [1, 2], activation: softmax }
  pool: { type: avgPool, size: [3, 2], padding: 1 }
cost: { type: squaredError, label: label }
optimizer: { type: adam, learningRate: 0.05, weightDecay: 0.01, beta1: 0.7, beta2: 0.9 }
train: { passes: 3, batchSize: 8, shuffle: false }
