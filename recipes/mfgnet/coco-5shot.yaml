# The paper's 5-shot settings with ResNet-50.
# fss train --arch mfgnet --recipe coco-5shot
arch: mfgnet
extends: coco
train: {shots: 5}
