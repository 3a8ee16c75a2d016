# Tells poisonous mushrooms from edible ones, by coordinate descent. The classes can be told apart without error, so
# without a penalty the weights would grow for ever.
data: { format: libsvm, train: agaricus.txt.train.gz, test: agaricus.txt.test.gz }
inputs:
  features: { type: sparse, indexFrom: 1, names: featmap.txt }
  label: { type: class, classes: 2 }
layers:
  out: { type: fc, input: features, size: 1 }
cost: { type: logistic, label: label }
evaluators: [accuracy]
optimizer: { type: coordinateDescent, learningRate: 1, l1: 0.001, tolerance: 0.001 }
train: { passes: 200 }
