# The paper's settings for COCO-20i, 1-shot.
# fss train --arch mtgnet --data coco --fold all
arch: mtgnet
extends: pascal
augment: {scale: [0.8, 1.25]}
train: {epochs: 50}
eval: {episodes: 5000}
