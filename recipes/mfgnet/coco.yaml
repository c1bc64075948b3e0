# The paper's settings for COCO-20i, 1-shot, with ResNet-50.
# fss train --arch mfgnet --data coco --fold all
arch: mfgnet
extends: pascal
augment: {scale: [0.8, 1.25]}
train: {epochs: 50, batch_size: 8, lr: 0.05}   # ten times the stated rate, as on PASCAL
eval: {episodes: 5000}
