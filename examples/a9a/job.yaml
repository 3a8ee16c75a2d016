# Logistic regression on 123 binary features of a census. L1 leaves some of their weights at exactly zero.
data: { format: libsvm, train: a9a.gz, test: a9a.t.gz }
inputs:
  features: { type: sparse, indexFrom: 1 }
  label: { type: class }
layers:
  out: { type: fc, input: features, size: 1 }
cost: { type: logistic, label: label }
evaluators: [accuracy, auc]
optimizer: { type: owlqn, l1: 0.0001 }
train: { passes: 200, batchSize: 4096 }
