# The SSEL paper's grid: 3 datasets x 4 held-out domains x 10 seeds x 4 head counts.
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
search:
  ssel.heads: [2, 3, 4, 5]
compare: {}
# The first rung is at a tenth of the run, epoch 3, and follows an override of train.epochs.
asha: {grace_epochs: null, reduction_factor: 2}
workers: 1
gpus: auto
