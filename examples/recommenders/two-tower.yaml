# Two towers (Yi and others, 2019): a user's vector is trained to pick their film out of those in the batch.
data: { format: csv, train: earlier.csv, test: last.csv }
inputs:
  user: { type: ids, column: userId }
  film: { type: ids, column: movieId }
layers:
  users: { type: embedding, input: user, size: 64, capacity: 2048 }
  query: { type: dropout, rate: 0.3 }
  films: { type: embedding, input: film, size: 64, capacity: 32768 }
parameters:
  users: { initializer: { type: normal, deviation: 0.05 } }
  films: { initializer: { type: normal, deviation: 0.05 } }
cost: { type: inBatchSoftmax, input: [query, films], item: film }
evaluators: [{ type: recallAtK, k: 50 }, ndcgAtK]
optimizer: { type: adagrad, learningRate: 0.1 }
train: { passes: 8, batchSize: 512 }
