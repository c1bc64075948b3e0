# The recipe of the shipped heads, which also add data.extra: see `make weights`.
# fss train --arch fusion --data VOCdevkit --fold all
arch: fusion
clip: {size: 384}
data: {novel_images: keep}   # they hold the look-alike neighbours
train:
  epochs: 40
  max_episodes: 6400
  max_shots: 5
  absent: 0.2
  batch_size: 4
  optimizer: muon
  lr: 5e-3
  weight_decay: 0.1
  poly_power: 1
  warmup: 0.04
  clip_norm: 1
  dice: 3
  balance: true
