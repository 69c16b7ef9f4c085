methods:
- ssel+fourier+randconv+lpft
train:
  augment:
    color: 0.5
    crop: 0.4
    grey: 0.3
    rotate: 15.0
    tone: 0.5
  batch_size: 16
  encoder_lr: 0.00025
  epochs: 4
  freeze_batch_norm: false
  image_size: 224
  label_smoothing: 0.1
  lr: 0.003
  min_epoch_steps: 50
  optimizer: adamw
  schedule: cosine
  start_size: 64
  warmup: 0.1
  weight_decay: 0.05
