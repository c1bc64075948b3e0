# The paper's settings for PASCAL-5i, 1-shot, with ResNet-50. Those that it takes from PFENet are PFENet's.
# fss train --arch mfgnet --data VOCdevkit --fold all
arch: mfgnet
features: live         # one view's features take 13 MB at this size
resnet: {model: resnet50, weights: tv_in1k, size: 473}
data: {novel_images: keep}
augment: {scale: [0.9, 1.1], rotate: 10, blur: 0.5}
mfgnet: {width: 256, guide: limited, auxiliary: 1, prior_maps: true}
train:
  shots: 1
  epochs: 200
  batch_size: 4
  optimizer: sgd
  lr: 0.025            # the paper states PFENet's 0.0025, which PFENet's code multiplies by ten
  weight_decay: 1e-4
eval: {seeds: 10, episodes: 1000}
