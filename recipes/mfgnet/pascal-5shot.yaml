# The paper's 5-shot settings with ResNet-50.
# fss train --arch mfgnet --recipe pascal-5shot
arch: mfgnet
extends: pascal
train: {shots: 5}
