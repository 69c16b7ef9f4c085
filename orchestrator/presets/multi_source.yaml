# DFAS's first setting, with its ablations: several sources, and each domain held out in turn.
datasets: [pacs, officehome]
data_root: ~/data
targets: all
seeds: 3
methods: [erm, dfas]
encoder: resnet18
pretrained: true
train:
  epochs: 30
  batch_size: 42
  domains_per_step: 8
  lr: 1e-2
  encoder_lr: 1e-3
  weight_decay: 5e-4
  optimizer: sgd
  schedule: step
  image_size: 224
  steps_per_epoch: null
  augment: {crop: 0.7, flip: true, color: 0.3, grey: 0.1}
compare:
  dfas:
    - {split: adversarial, l2_head: true}
    - {split: adversarial, l2_head: false}
    - {split: random, l2_head: true}
    - {split: domain, l2_head: true}
