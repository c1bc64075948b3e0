# The paper's settings for PASCAL-5i, 1-shot. Those that it takes from HDMNet are HDMNet's.
# fss train --arch mtgnet --data VOCdevkit --fold all
arch: mtgnet
features: cache        # live gives every episode a fresh augmentation, at the cost of encoding it
clip: {model: ViT-B-16-quickgelu, weights: openai, size: 480}
data: {novel_images: drop}
augment: {scale: [0.9, 1.1], rotate: 10, blur: 0.5}
mtgnet: {text: multi, mtpr: true, taff: true, fcwa: true, tau: 0.73}
train:
  shots: 1
  epochs: 150
  batch_size: 8
  optimizer: adamw
  lr: 1e-4
  input_lr: 1e-3
  weight_decay: 0.01
eval: {seeds: 10, episodes: 1000}
