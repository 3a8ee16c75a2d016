# DeepFM (Guo and others, 2017): a linear model, a factorization machine and a net, of which the last two share their vectors.
data:
  format: csv
  train: ratings.csv
  join: { file: movies.csv, on: movieId }
  validation: { last: 0.2, per: userId, by: timestamp }
inputs:
  user: { type: ids, column: userId }
  film: { type: ids, column: movieId }
  genres: { type: class, multiple: true, separator: "|" }
  liked: { type: class, column: rating, positive: [4, 4.5, 5] }
layers:
  users: { type: embedding, input: user, size: 16, capacity: 2048 }
  films: { type: embedding, input: film, size: 16, capacity: 32768 }
  kinds: { type: fc, input: genres, size: 16 }
  pairs: { type: fm, input: [users, films, kinds] }
  hidden: { type: fc, input: [users, films, kinds], size: 64, activation: relu }
  deep: { type: fc, size: 1 }
  userBias: { type: embedding, input: user, size: 1, capacity: 2048 }
  filmBias: { type: embedding, input: film, size: 1, capacity: 32768 }
  out: { type: add, input: [userBias, filmBias, pairs, deep] }
parameters:
  users: { initializer: { type: normal, deviation: 0.05 } }
  films: { initializer: { type: normal, deviation: 0.05 } }
  "*Bias": { initializer: { type: constant, value: 0 } }
cost: { type: logistic, label: liked }
evaluators: [auc, { type: groupAuc, group: userId }, normalizedEntropy]
optimizer: { type: adam, learningRate: 0.002 }
train: { passes: 4, batchSize: 256, best: auc }
