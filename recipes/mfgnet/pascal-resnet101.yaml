# The paper's settings with ResNet-101.
# fss train --arch mfgnet --recipe pascal-resnet101
arch: mfgnet
extends: pascal
resnet: {model: resnet101}
