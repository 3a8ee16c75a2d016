# Nearly all of a step goes to reading and updating the hash table: a batch has about 100,000 distinct ids.
# There are few batches, so that every id has its row before the clock starts.
data: { format: random, rows: 16384 }
inputs:
  slots: { type: ids, columns: 0..25, shape: [26], below: 40000 }
  label: { type: class, classes: 2 }
layers:
  embed: { type: embedding, input: slots, size: 64, capacity: 2097152, pool: sum }
  out: { type: fc, size: 2 }
cost: { type: crossEntropy, label: label }
optimizer: { type: adagrad, learningRate: 0.001 }
train: { batchSize: 4096 }
