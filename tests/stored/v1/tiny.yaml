datasets: [data]
shard_cache: shards
seeds: 1
methods: [ssel]
encoder: small_cnn
train:
  epochs: 2
  batch_size: 4
  domains_per_step: 8
  lr: 1e-2
  weight_decay: 5e-4
  image_size: 16
  augment: {crop: 0.7, flip: true, color: 0.3, grey: 0.1}
ssel: {heads: 2, gamma: 2, head_losses: alternate, head_block: conv1x1, vote: loss}
wandb: false
