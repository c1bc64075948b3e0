# quick with DINOv2's features in the decoder, and another optimiser. The priors and the decoder are the paper's.
# fss train --arch mtgnet --recipe tuned --fold all
arch: mtgnet
extends: quick
mtgnet: {decoder_features: dino, tau: 0.8, feature_dropout: 0.2}
data: {novel_images: drop}   # or the decoder learns from DINOv2 that person is background
train: {epochs: 24, optimizer: muon, dice: 2}
