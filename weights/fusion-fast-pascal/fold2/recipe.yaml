arch: fusion
prompts: null
features: cache
clip:
  model: ViT-B-16-quickgelu
  weights: openai
  size: 384
  precision: auto
  readout: query-query
  attention_blocks: 8
  sinkhorn_rounds: 3
  mid_block: 6
dino:
  model: vit_small_patch14_reg4_dinov2
  weights: lvd142m
  size: 336
  precision: auto
  blocks:
  - 7
  - 12
resnet:
  model: resnet50
  weights: tv_in1k
  size: 473
  stride: 8
  high_block: last
  precision: auto
data:
  novel_images: keep
  min_pixels: 2048
  coco_folds: interleaved
  hold_out: true
  extra: coco
  extra_share: 0.25
augment:
  scale:
  - 0.9
  - 1.1
  rotate: 10.0
  blur: 0.5
mtgnet:
  text: multi
  mtpr: true
  taff: true
  fcwa: true
  tau: 0.73
  decoder_features: clip
  dropout: 0.1
  feature_dropout: 0.5
  distillation: 1.0
mfgnet:
  width: 256
  standardise: false
  prior_maps: false
  srm: spatial
  srm_levels:
  - low
  - mid
  - high
  guide_levels:
  - low
  - mid
  - high
  guide: limited
  feature_dropout: 0.5
  auxiliary: 1.0
fusion:
  encoders:
  - dino
  cues:
  - prototype
  - matches
  components: 128
  whitening: within-objects
  width: 48
  rounds: 2
  shapes: 20
  upsample: true
  dropout: 0.15
  text_dropout: 0.25
  wrong_text: 0.05
train:
  shots: 1
  max_shots: 5
  absent: 0.2
  epochs: 40
  max_episodes: 6400
  batch_size: 4
  optimizer: muon
  lr: 0.005
  input_lr: null
  weight_decay: 0.1
  poly_power: 1.0
  warmup: 0.04
  dice: 3.0
  balance: true
  clip_norm: 1.0
  views: 2
  precision: auto
  seed: 321
eval:
  shots: null
  seeds: 10
  episodes: 1000
  batch_size: null
  text: true
  presence: 0.5
  text_weighting: 0.0
  descriptions: {}
runtime:
  workers: null
  memory_gb: null
  micro_batch: null
  checkpoint_seconds: 30.0
