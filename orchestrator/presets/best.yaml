# The methods of `fast`, for half as long as the paper trains: ssel run best datasets=...
methods: [ssel+mixstyle+fourier+randconv+ema+lpft]
encoder: resnet18
pretrained: true
train:
  epochs: 15
  min_epoch_steps: 25
  batch_size: 32
  optimizer: adamw
  lr: 3e-3
  encoder_lr: 5e-5
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05
  freeze_batch_norm: true
  image_size: 224
  augment: {crop: 0.7, flip: always, color: 0.5, grey: 0.3, tone: 0.5}
ssel: {heads: 2}
lpft: {probing: 0.03}
