# ResNet-18 (He and others, 2016), whose tensors have the names and shapes of torchvision's.
data: { format: images, train: photos }
inputs:
  image: { type: image, size: 224, mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225] }
  label: { type: class, classes: 1000 }
blocks:
  basic:
    layers:
      conv1: { type: conv, filters: $filters, size: 3, padding: 1, bias: false }
      bn1: { type: batchNorm, activation: relu }
      conv2: { type: conv, filters: $filters, size: 3, padding: 1, bias: false }
      bn2: { type: batchNorm }
      sum: { type: add, input: [bn2, input], activation: relu }
  halving:
    layers:
      conv1: { type: conv, filters: $filters, size: 3, stride: 2, padding: 1, bias: false }
      bn1: { type: batchNorm, activation: relu }
      conv2: { type: conv, filters: $filters, size: 3, padding: 1, bias: false }
      bn2: { type: batchNorm }
      downsample.0: { type: conv, input: input, filters: $filters, size: 1, stride: 2, bias: false }
      downsample.1: { type: batchNorm }
      sum: { type: add, input: [bn2, downsample.1], activation: relu }
layers:
  conv1: { type: conv, input: image, filters: 64, size: 7, stride: 2, padding: 3, bias: false }
  bn1: { type: batchNorm, activation: relu }
  maxpool: { type: maxPool, size: 3, stride: 2, padding: 1 }
  layer1: { type: block, block: basic, with: { filters: 64 }, repeat: 2 }
  layer2.0: { type: block, block: halving, with: { filters: 128 } }
  layer2.1: { type: block, block: basic, with: { filters: 128 } }
  layer3.0: { type: block, block: halving, with: { filters: 256 } }
  layer3.1: { type: block, block: basic, with: { filters: 256 } }
  layer4.0: { type: block, block: halving, with: { filters: 512 } }
  layer4.1: { type: block, block: basic, with: { filters: 512 } }
  avgpool: { type: globalPool, mode: mean }
  fc: { type: fc, size: 1000 }
cost: { type: crossEntropy, label: label }
evaluators: [accuracy]
optimizer: { type: sgd, learningRate: 0.001, momentum: 0.9 }
train: { passes: 10, batchSize: 16, precision: auto }
