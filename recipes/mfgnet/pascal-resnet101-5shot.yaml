# The paper's settings with ResNet-101.
# fss train --arch mfgnet --recipe pascal-resnet101-5shot
extends: pascal-5shot
resnet: {model: resnet101}
