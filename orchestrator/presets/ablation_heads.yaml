# The SSEL paper's first ablation: the number of heads.
datasets: [pacs, officehome, vlcs]
data_root: ~/data
targets: all
seeds: 10
methods: [ssel]
encoder: resnet18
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
ssel: {gamma: 2, head_losses: alternate, head_block: conv1x1, vote: loss}
compare:
  ssel.heads: [2, 3, 4, 5]
