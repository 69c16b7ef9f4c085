encoder: vit_small_patch14_dinov2
methods:
- ssel+lpft
train:
  augment:
    color: 0.3
    crop: 0.7
    grey: 0.1
    rotate: 0.0
    tone: 0.5
  batch_size: 16
  clip_norm: 1.0
  encoder_lr: 1.5e-05
  epochs: 2
  image_size: 224
  label_smoothing: 0.1
  lr: 0.001
  min_epoch_steps: 30
  optimizer: adamw
  schedule: cosine
  warmup: 0.15
  weight_decay: 0.05
