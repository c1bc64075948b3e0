# The recipe of the shipped heads, which also add data.extra: see `make weights`.
# fss train --arch fusion --data VOCdevkit --fold all
arch: fusion
clip: {size: 384}
data: {novel_images: drop}   # or the head learns that each test class is background
train:
  epochs: 40
  max_episodes: 4800
  max_shots: 5
  absent: 0.2
  batch_size: 4
  optimizer: muon
  lr: 5e-3
  weight_decay: 0.05
  poly_power: 1
  warmup: 0.04
  clip_norm: 1
  dice: 3
  balance: true
  views: 1
