# DLRM (Naumov and others, 2019), on rows of Criteo's form.
data: { format: random, rows: 65536 }
inputs:
  counts: { type: dense, shape: [13] }
  slots: { type: ids, shape: [26], below: 1000000 }
  label: { type: class, classes: 2 }
layers:
  bottom1: { type: fc, input: counts, size: 512, activation: relu }
  bottom2: { type: fc, size: 256, activation: relu }
  bottom: { type: fc, size: 64, activation: relu }
  embed: { type: embedding, input: slots, rows: 1000000, size: 64, sparse: true }
  pairs: { type: dotInteraction, input: [bottom, embed] }
  top1: { type: fc, input: [bottom, pairs], size: 512, activation: relu }
  top2: { type: fc, size: 256, activation: relu }
  out: { type: fc, size: 2 }
cost: { type: crossEntropy, label: label }
optimizer: { type: sgd, learningRate: 0.0001 }
train: { batchSize: 4096 }
