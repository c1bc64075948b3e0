# About a minute a fold on two cores, once the features are cached.
# fss train --arch mfgnet --recipe quick --fold all
arch: mfgnet
extends: pascal
features: cache
resnet: {weights: a1_in1k, size: 449, stride: 16, high_block: first}
data: {novel_images: drop}   # or the head learns that each test class is background
mfgnet: {width: 64, standardise: true}
train:
  epochs: 12
  max_episodes: 1200
  optimizer: adamw
  lr: 2e-3
  input_lr: 2e-4
  weight_decay: 0.01
  warmup: 0.05
  clip_norm: 1
  dice: 1
  balance: true
