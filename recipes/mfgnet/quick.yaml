# A few minutes a fold on two cores, once the features are cached.
# fss train --arch mfgnet --recipe quick --fold all
extends: pascal
features: cache
resnet: {size: 241}
mfgnet: {width: 64}
train:
  epochs: 16
  max_episodes: 4000
  optimizer: adamw
  lr: 1e-3
  weight_decay: 0.01
  warmup: 0.05
  clip_norm: 1
