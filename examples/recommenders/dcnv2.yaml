# DCNv2 (Wang and others, 2021): cross layers of low rank, with a net after them.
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
  crossed: { type: cross, input: [users, films, genres], depth: 3, rank: 16 }
  hidden: { type: fc, size: 64, activation: relu }
  out: { type: fc, size: 1 }
parameters:
  users: { initializer: { type: normal, deviation: 0.05 } }
  films: { initializer: { type: normal, deviation: 0.05 } }
cost: { type: logistic, label: liked }
evaluators: [auc, { type: groupAuc, group: userId }, normalizedEntropy]
optimizer: { type: adam, learningRate: 0.002 }
train: { passes: 4, batchSize: 256, best: auc }
