# A few minutes a fold on two cores, once the features are cached.
# fss train --arch mtgnet --recipe quick --fold all
arch: mtgnet
extends: pascal
data: {novel_images: keep}   # a small set cannot spare the images
mtgnet: {dropout: 0}
train:
  epochs: 12
  max_episodes: 2800
  batch_size: 4
  lr: 1e-3
  input_lr: 1e-3
  warmup: 0.05
  clip_norm: 1
  dice: 1
  balance: true
eval: {text_weighting: 25}   # acts with two or more supports
