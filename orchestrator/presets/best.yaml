methods:
- ssel+fourier+randconv+ema
train:
  augment:
    color: 0.5
    crop: 0.4
    grey: 0.3
    rotate: 0.0
    tone: 0.5
  batch_size: 32
  encoder_lr: 0.0001
  epochs: 20
  freeze_batch_norm: false
  image_size: 224
  label_smoothing: 0.1
  lr: 0.003
  min_epoch_steps: 25
  optimizer: adamw
  schedule: cosine
  start_size: 128
  warmup: 0.05
  weight_decay: 0.05
