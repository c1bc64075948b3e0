# The paper's settings with ResNet-101.
# fss train --arch mfgnet --recipe coco-resnet101-5shot
arch: mfgnet
extends: coco-5shot
resnet: {model: resnet101}
