# The paper's 5-shot settings.
# fss train --arch mtgnet --recipe pascal-5shot
arch: mtgnet
extends: pascal
train: {shots: 5, batch_size: 4}
