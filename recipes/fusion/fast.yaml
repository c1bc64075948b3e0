# One small encoder and no names: the recipe of the shipped fusion-fast-pascal heads, which also add data.extra.
# fss train --arch fusion --recipe fast --fold all
arch: fusion
extends: pascal
dino: {model: vit_small_patch14_reg4_dinov2, size: 336}
fusion:
  encoders: [dino]
  cues: [prototype, matches]
  components: 128
  whitening: within-objects
