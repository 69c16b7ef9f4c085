# DomainBed's recipe and sweep (Gulrajani and Lopez-Paz, 2021): 20 settings x 3 seeds for each held-out domain.
datasets: [pacs, officehome, vlcs]
data_root: ~/data
targets: all
seeds: 3
methods: [erm]
selection: source
encoder: resnet50
pretrained: true
train:
  epochs: 20
  steps_per_epoch: 250
  batch_size: 32
  domains_per_step: 8
  optimizer: adam
  schedule: constant
  lr: 5e-5
  weight_decay: 0
  dropout: 0
  freeze_batch_norm: true
  image_size: 224
  augment: {crop: 0.7, flip: true, color: 0.3, grey: 0.1}
search:
  train.lr: {loguniform: [1e-5, 3.16e-4]}
  train.weight_decay: {loguniform: [1e-6, 1e-2]}
  train.batch_size: {loguniform: [8, 45]}
  train.dropout: [0, 0.1, 0.5]
sampling: {mode: random, samples: 20, seed: 0, defaults_first: true, method_ranges: true}
asha: false
