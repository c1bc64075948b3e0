# The paper's settings with ResNet-101.
# fss train --arch mfgnet --recipe pascal-resnet101-5shot
arch: mfgnet
extends: pascal-5shot
resnet: {model: resnet101}
