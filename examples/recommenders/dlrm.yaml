# DLRM (Naumov and others, 2019): a net makes one vector of the numbers, and another reads that with all the dot products.
data:
  format: csv
  train: ratings.csv
  join: { file: movies.csv, on: movieId }
  validation: { last: 0.2, per: userId, by: timestamp }
inputs:
  user: { type: ids, column: userId }
  film: { type: ids, column: movieId }
  genres: { type: class, multiple: true, separator: "|" }
  time: { type: date, column: timestamp, parts: [trend, week, day] }
  liked: { type: class, column: rating, positive: [4, 4.5, 5] }
layers:
  users: { type: embedding, input: user, size: 16, capacity: 2048 }
  films: { type: embedding, input: film, size: 16, capacity: 32768 }
  lower: { type: fc, input: [genres, time], size: 32, activation: relu }
  bottom: { type: fc, size: 16, activation: relu }
  pairs: { type: dotInteraction, input: [bottom, users, films] }
  top: { type: fc, input: [bottom, pairs], size: 64, activation: relu }
  out: { type: fc, size: 1 }
parameters:
  users: { initializer: { type: normal, deviation: 0.05 } }
  films: { initializer: { type: normal, deviation: 0.05 } }
cost: { type: logistic, label: liked }
evaluators: [auc, { type: groupAuc, group: userId }, normalizedEntropy]
optimizer: { type: adam, learningRate: 0.002 }
train: { passes: 4, batchSize: 256, best: auc }
