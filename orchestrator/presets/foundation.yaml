# DINOv2-S, tuned lightly. It names no dataset: ssel run foundation datasets=...
methods: [ssel+lpft]
encoder: vit_small_patch14_dinov2
pretrained: true
train:
  epochs: 1
  steps_per_epoch: 120
  batch_size: 8
  optimizer: adamw
  lr: 1e-3
  encoder_lr: 1e-5
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.3
  clip_norm: 1
  image_size: 154
  augment: {crop: 0.7, flip: true, color: 0.5, grey: 0.3, tone: 0.5}
ssel: {heads: 2, head_block: none}
lpft: {probing: 0.2}
