# The paper's settings with ResNet-101.
# fss train --arch mfgnet --recipe coco-resnet101
arch: mfgnet
extends: coco
resnet: {model: resnet101}
