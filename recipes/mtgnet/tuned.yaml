# quick with another optimiser, at about the same cost. The model is the paper's.
# fss train --arch mtgnet --recipe tuned --fold all
arch: mtgnet
extends: quick
mtgnet: {tau: 0.78, feature_dropout: 0.2}
train: {optimizer: muon, dice: 2}
