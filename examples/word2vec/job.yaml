# word2vec's continuous bag of words (Mikolov and others, 2013): each word is predicted from the sum of its
# neighbours' vectors.
data:
  format: text
  window: 32
  tokens: words
  dir: ../characters
  train: train.txt.gz
  validation: dev.txt.gz
  test: test.txt.gz
inputs:
  text: { type: text, minCount: 5 }
layers:
  vectors: { type: embedding, size: 48 }
  farLeft: { type: context, input: vectors, offsets: [-2] }
  left: { type: context, input: vectors, offsets: [-1] }
  right: { type: context, input: vectors, offsets: [1] }
  farRight: { type: context, input: vectors, offsets: [2] }
  bag: { type: add, input: [farLeft, left, right, farRight] }
parameters:
  vectors: { initializer: { type: normal, deviation: 0.01 } }
cost: { type: hsigmoid, label: text }
evaluators: [perplexity]
optimizer: { type: adamW, learningRate: 0.01, weightDecay: 0.3, schedule: { type: cosine, over: 20 } }
train: { passes: 20, batchSize: 32, best: perplexity }
