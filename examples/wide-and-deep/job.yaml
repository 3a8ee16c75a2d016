# Wide and deep (Cheng and others, 2016): a sparse linear model and a small net, whose logits are added.
data:
  format: csv
  header: false
  train: adult.data.gz
  validation: 0.1
  test: adult.test.gz
inputs:
  # The wide part also takes age, capital gain, capital loss and hours as ids, and so has a weight for each amount.
  values: { type: ids, columns: [0, 1, 3, 5..13] }
  categories: { type: ids, columns: [1, 3, 5..9, 13] }
  numbers: { type: dense, columns: [0, 4, 10..12], standardize: true }
  label: { type: class, column: 14, positive: [">50K", ">50K."] } # The test file's labels end in a full stop.
layers:
  wide: { type: embedding, input: values, size: 1, capacity: 4096, pool: sum }
  deep: { type: embedding, input: categories, size: 8, capacity: 1024 }
  joined: { type: concat, input: [deep, numbers] }
  hidden: { type: fc, size: 64, activation: relu }
  logit: { type: fc, size: 1 }
  out: { type: add, input: [wide, logit] }
parameters:
  wide:
    initializer: { type: constant, value: 0 }
    optimizer: { type: ftrl, learningRate: 1, l1: 0.001 }
cost: { type: logistic, label: label }
evaluators: [accuracy, auc]
optimizer: { type: adagrad, learningRate: 0.05 }
train: { passes: 8, batchSize: 256, best: auc }
