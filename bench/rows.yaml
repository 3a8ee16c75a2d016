# Nearly all of a step goes to reading and updating the hash table: a batch has about 100,000 distinct ids.
data: { format: random, rows: 65536 }
inputs:
  slots: { type: ids, shape: [26], below: 40000 }
  label: { type: class, classes: 2 }
layers:
  embed: { type: embedding, input: slots, size: 64, capacity: 2097152, pool: sum }
  out: { type: fc, size: 2 }
cost: { type: crossEntropy, label: label }
optimizer: { type: adagrad, learningRate: 0.001 }
train: { batchSize: 4096 }
