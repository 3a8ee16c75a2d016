# MMoE (Ma and others, 2018): two tasks share four experts, and each has its own gate and tower.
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
  rating: { type: dense, standardize: true }
blocks:
  tower:
    layers:
      hidden: { type: fc, size: 16, activation: relu }
      out: { type: fc, size: 1 }
layers:
  users: { type: embedding, input: user, size: 16, capacity: 2048 }
  films: { type: embedding, input: film, size: 16, capacity: 32768 }
  shared: { type: mixtureOfExperts, input: [users, films, genres], experts: 4, size: 32, tasks: [like, stars] }
  likeTower: { type: block, block: tower, input: shared.like }
  starsTower: { type: block, block: tower, input: shared.stars }
parameters:
  users: { initializer: { type: normal, deviation: 0.05 } }
  films: { initializer: { type: normal, deviation: 0.05 } }
cost:
  - { name: like, type: logistic, input: likeTower, label: liked }
  - { name: stars, type: squaredError, input: starsTower, label: rating, weight: 0.5 }
evaluators: [{ type: auc, cost: like }, { type: rmse, cost: stars }]
optimizer: { type: adam, learningRate: 0.002 }
train: { passes: 4, batchSize: 256, best: cost }
