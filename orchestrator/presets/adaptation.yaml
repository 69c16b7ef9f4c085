# Adaptation to unlabelled target images, for every pair of Office-Caltech's domains.
datasets: [office_caltech]
data_root: ~/data
sources: each
targets: all
seeds: 3
methods: [erm, dann, coral, fuzzy_wmmd]
encoder: resnet18
pretrained: true
train:
  epochs: 21
  batch_size: 32
  domains_per_step: 8
  lr: 1e-2
  encoder_lr: 1e-3
  weight_decay: 5e-4
  optimizer: sgd
  schedule: step
  image_size: 224
  steps_per_epoch: 25
  augment: {crop: 0.7, flip: true, color: 0.3, grey: 0.1}
dann: {target: true, ramp: sigmoid}
coral: {target: true}
