# Two towers, one for the user and one for the film. A rating is their dot product, plus a bias for each.
data:
  format: csv
  train: train.csv
  validation: 0.05
  test: test.csv
inputs:
  user: { type: ids, column: userId }
  film: { type: ids, column: movieId }
  rating: { type: dense }
blocks:
  tower:
    layers:
      embed: { type: embedding, size: 64, capacity: $capacity }
      drop: { type: dropout, rate: 0.3 }
layers:
  users: { type: block, block: tower, input: user, with: { capacity: 2048 } }
  films: { type: block, block: tower, input: film, with: { capacity: 16384 } }
  match: { type: dotProd, input: [users, films] }
  userBias: { type: embedding, input: user, size: 1, capacity: 2048 }
  filmBias: { type: embedding, input: film, size: 1, capacity: 16384 }
  out: { type: add, input: [match, userBias, filmBias], bias: true }
parameters:
  out.bias: { initializer: { type: constant, value: 3.5 }, weightDecay: 0 }
cost: { type: squaredError, label: rating }
evaluators: [rmse]
# FTRL's weight decay does not shrink the rows of users and films that a batch lacks.
optimizer: { type: ftrl, learningRate: 0.1, initialAccumulator: 0.00001, weightDecay: 0.1 }
train: { passes: 10, batchSize: 512, best: rmse }
