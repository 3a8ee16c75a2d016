# A BiLSTM-CRF (Huang and others, 2015) that gives each word its part of speech.
data:
  format: conll
  train: train.conllu.gz
  validation: dev.conllu.gz
  test: test.conllu.gz
  maxBadRows: 2 # Two sentences of the dev set have a tag, SYM, that training lacks.
inputs:
  words: { type: text, column: form, minCount: 2 } # Rarer words train the unknown word's vector.
  tags: { type: class, column: upos, sequence: true }
layers:
  embed: { type: embedding, input: words, size: 64 }
  dropWords: { type: dropout, rate: 0.3 }
  rnn: { type: lstm, size: 64, bidirectional: true }
  dropStates: { type: dropout, rate: 0.3 }
  out: { type: fc, size: 13 }
cost: { type: crf, label: tags }
evaluators: [accuracy]
optimizer: { type: adam, learningRate: 0.01, clipNorm: 5 }
train: { passes: 12, batchSize: 32, best: accuracy }
