# DFAS's third setting: no domain shift, and few images. null is all 40,000 that validation leaves.
datasets: [cifar10]
data_root: ~/data
targets: all
seeds: 3
methods: [erm, dfas]
encoder: resnet18
pretrained: true
train:
  epochs: 30
  batch_size: 128
  domains_per_step: 8
  lr: 1e-2
  encoder_lr: 1e-3
  weight_decay: 5e-4
  optimizer: sgd
  schedule: step
  image_size: 64
  steps_per_epoch: null
  augment: {crop: 0.7, flip: true, color: 0.3, grey: 0.1}
compare:
  train.subset: [500, 1000, 5000, 10000, null]
