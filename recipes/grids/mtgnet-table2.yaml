# fss ablate --grid mtgnet-table2 --data coco
title: "MTGNet Table II: COCO-20i"
arch: mtgnet
benchmark: coco
folds: [0, 1, 2, 3]
cells:
  - {name: "1-shot", set: {train.shots: 1}}
  - {name: "5-shot", set: {train.shots: 5}}
published:
  - {name: "PFENet, ResNet-50, 1-shot", miou: 35.8, folds: [36.5, 38.6, 34.5, 33.8]}
  - {name: "HSNet, ResNet-50, 1-shot", miou: 39.2, folds: [36.3, 43.1, 38.7, 38.7]}
  - {name: "SSP, ResNet-50, 1-shot", miou: 37.4, folds: [35.5, 39.6, 37.9, 36.7]}
  - {name: "HPA, ResNet-50, 1-shot", miou: 43.4, folds: [40.3, 46.6, 44.1, 42.7]}
  - {name: "FECANet, ResNet-50, 1-shot", miou: 41.6, folds: [38.5, 44.6, 42.6, 40.7]}
  - {name: "HDMNet, ResNet-50, 1-shot", miou: 50.0, folds: [43.8, 55.3, 51.6, 49.4]}
  - {name: "QPENet, ResNet-50, 1-shot", miou: 42.3, folds: [41.5, 47.3, 40.9, 39.4]}
  - {name: "DGFPNet, ResNet-50, 1-shot", miou: 48.8, folds: [43.1, 56.1, 48.0, 48.0]}
  - {name: "PGMA-Net, CLIP ResNet-50, 1-shot", miou: 54.3, folds: [49.9, 56.7, 55.8, 54.7]}
  - {name: "CLIPSeg, CLIP ViT-B/16, 1-shot", miou: 33.3}
  - {name: "PI-CLIP, CLIP ViT-B/16, 1-shot", miou: 56.8, folds: [49.3, 65.7, 55.8, 56.3]}
  - {name: "Leng et al., CLIP ViT-B/16, 1-shot", miou: 54.6, folds: [49.8, 61.0, 53.2, 54.5]}
  - {name: "MTGNet, CLIP ViT-B/16, 1-shot", miou: 57.4, folds: [49.7, 63.1, 58.3, 58.3]}
  - {name: "PFENet, ResNet-50, 5-shot", miou: 39.0, folds: [36.5, 43.3, 37.8, 38.4]}
  - {name: "HSNet, ResNet-50, 5-shot", miou: 46.9, folds: [43.3, 51.3, 48.2, 45.0]}
  - {name: "SSP, ResNet-50, 5-shot", miou: 44.1, folds: [40.6, 47.0, 45.1, 43.9]}
  - {name: "HPA, ResNet-50, 5-shot", miou: 50.0, folds: [45.5, 55.4, 48.9, 50.2]}
  - {name: "FECANet, ResNet-50, 5-shot", miou: 47.6, folds: [44.6, 51.5, 48.4, 45.8]}
  - {name: "HDMNet, ResNet-50, 5-shot", miou: 56.0, folds: [50.6, 61.6, 55.7, 56.0]}
  - {name: "QPENet, ResNet-50, 5-shot", miou: 47.2, folds: [47.3, 52.4, 44.3, 44.9]}
  - {name: "DGFPNet, ResNet-50, 5-shot", miou: 54.4, folds: [48.4, 61.8, 54.2, 53.0]}
  - {name: "PGMA-Net, CLIP ResNet-50, 5-shot", miou: 57.1, folds: [49.5, 61.7, 59.1, 57.9]}
  - {name: "PI-CLIP, CLIP ViT-B/16, 5-shot", miou: 59.1, folds: [56.4, 66.2, 55.9, 58.0]}
  - {name: "Leng et al., CLIP ViT-B/16, 5-shot", miou: 58.5, folds: [56.3, 64.3, 55.7, 57.9]}
  - {name: "MTGNet, CLIP ViT-B/16, 5-shot", miou: 61.0, folds: [56.4, 65.6, 61.7, 60.3]}
