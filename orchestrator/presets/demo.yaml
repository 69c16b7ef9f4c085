# ERM against SSEL on scikit-learn's handwritten digits, dealt into four styles. Needs no download.
datasets: [digits]
targets: all
seeds: 2
methods: [erm, ssel]
encoder: small_cnn
train:
  epochs: 8
  batch_size: 16
  domains_per_step: 8
  lr: 5e-2
  weight_decay: 5e-4
  optimizer: sgd
  schedule: step
  image_size: 24
  steps_per_epoch: null
  augment: {crop: 0.7, flip: false, color: 0.4, grey: 0.2}
ssel: {gamma: 2, head_losses: alternate, head_block: conv1x1, vote: loss}
search:
  ssel.heads: [2, 3]
compare: {}
asha: {grace_epochs: 2, reduction_factor: 2}
workers: 1
gpus: auto
