# DIN (Zhou and others, 2018): the film that a user rates next attends to the 20 that they rated before it.
data:
  format: csv
  train: ratings.csv
  window: { past: 20, minPast: 1, series: userId, by: timestamp }
  validation: { last: 0.2, per: userId }
inputs:
  user: { type: ids, column: userId }
  film: { type: ids, column: movieId.next }
  history: { type: ids, column: movieId.past, sequence: true }
  liked: { type: class, column: rating.next, positive: [4, 4.5, 5] }
layers:
  users: { type: embedding, input: user, size: 16, capacity: 2048 }
  films: { type: embedding, input: film, size: 16, capacity: 32768 }
  earlier: { type: embedding, input: history, size: 16, capacity: 32768 }
  interest: { type: targetAttention, input: [films, earlier] }
  hidden: { type: fc, input: [users, films, interest], size: 64, activation: relu }
  out: { type: fc, size: 1 }
parameters:
  users: { initializer: { type: normal, deviation: 0.05 } }
  films: { initializer: { type: normal, deviation: 0.05 } }
  earlier: { sameAs: films }
cost: { type: logistic, label: liked }
evaluators: [auc, { type: groupAuc, group: userId }, normalizedEntropy]
optimizer: { type: adam, learningRate: 0.002 }
train: { passes: 4, batchSize: 256, best: auc }
