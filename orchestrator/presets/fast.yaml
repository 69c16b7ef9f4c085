# A fifteenth of the paper's training. It names no dataset: ssel run fast datasets=...
methods: [ssel+mixstyle+fourier+randconv+ema+lpft]
encoder: resnet18
pretrained: true
train:
  epochs: 2
  min_epoch_steps: 50
  batch_size: 12
  optimizer: adamw
  lr: 3e-3
  encoder_lr: 1e-4
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.1
  freeze_batch_norm: true
  image_size: 224
  augment: {crop: 0.7, flip: true, color: 0.5, grey: 0.3, tone: 0.5}
ssel: {heads: 2}
