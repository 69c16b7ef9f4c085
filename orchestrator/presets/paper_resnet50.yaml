# The SSEL paper's comparison on ResNet-50, with one recipe for all methods.
datasets: [pacs, officehome, vlcs]
data_root: ~/data
targets: all
seeds: 10
methods: [erm, dann, groupdro, andmask, sagnet, vrex, ssel]
encoder: resnet50
pretrained: true
train:
  epochs: 30
  batch_size: 32
  domains_per_step: 8
  lr: 1e-2
  weight_decay: 5e-4
  optimizer: sgd
  schedule: step
  image_size: 224
  steps_per_epoch: null
  augment: {crop: 0.7, flip: true, color: 0.3, grey: 0.1}
ssel: {heads: 2, gamma: 2, head_losses: alternate, head_block: conv1x1, vote: loss}
dann: {weight: 1}
groupdro: {eta: 0.01}
andmask: {tau: 1}
sagnet: {weight: 0.1}
vrex: {weight: 10, anneal: 0.1}
