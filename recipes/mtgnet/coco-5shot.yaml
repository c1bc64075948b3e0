# The paper's 5-shot settings.
# fss train --arch mtgnet --recipe coco-5shot
arch: mtgnet
extends: coco
train: {shots: 5, batch_size: 4}
