# fss ablate --grid mtgnet-table1 --data VOCdevkit
title: "MTGNet Table I: PASCAL-5i"
arch: mtgnet
benchmark: pascal
folds: [0, 1, 2, 3]
cells:
  - {name: "1-shot", set: {train.shots: 1}}
  - {name: "5-shot", set: {train.shots: 5}}
published:
  - {name: "PFENet, ResNet-50, 1-shot", miou: 60.8, folds: [61.7, 69.5, 55.4, 56.3]}
  - {name: "HSNet, ResNet-50, 1-shot", miou: 64.0, folds: [64.3, 70.7, 60.3, 60.5]}
  - {name: "SSP, ResNet-50, 1-shot", miou: 61.4, folds: [60.5, 67.8, 66.4, 51.0]}
  - {name: "HPA, ResNet-50, 1-shot", miou: 64.8, folds: [65.9, 72.0, 64.7, 56.8]}
  - {name: "FECANet, ResNet-50, 1-shot", miou: 67.4, folds: [69.2, 72.3, 62.4, 65.7]}
  - {name: "HDMNet, ResNet-50, 1-shot", miou: 69.4, folds: [71.0, 75.4, 68.9, 62.1]}
  - {name: "QPENet, ResNet-50, 1-shot", miou: 65.2, folds: [65.2, 71.9, 64.1, 59.5]}
  - {name: "DGFPNet, ResNet-50, 1-shot", miou: 69.2, folds: [70.5, 74.5, 70.0, 61.9]}
  - {name: "CLIPSeg, CLIP ViT-B/16, 1-shot", miou: 59.5}
  - {name: "PGMA-Net, CLIP ViT-B/16, 1-shot", miou: 74.1, folds: [74.0, 81.9, 66.8, 73.7]}
  - {name: "PI-CLIP, CLIP ViT-B/16, 1-shot", miou: 76.8, folds: [76.4, 83.5, 74.7, 72.8]}
  - {name: "Leng et al., CLIP ViT-B/16, 1-shot", miou: 74.4, folds: [74.6, 79.6, 74.5, 69.0]}
  - {name: "MTGNet, CLIP ViT-B/16, 1-shot", miou: 76.8, folds: [77.7, 82.2, 76.0, 71.4]}
  - {name: "PFENet, ResNet-50, 5-shot", miou: 61.9, folds: [63.1, 70.7, 55.8, 57.9]}
  - {name: "HSNet, ResNet-50, 5-shot", miou: 69.5, folds: [70.3, 73.2, 67.4, 67.1]}
  - {name: "SSP, ResNet-50, 5-shot", miou: 69.3, folds: [67.5, 72.3, 75.2, 62.1]}
  - {name: "HPA, ResNet-50, 5-shot", miou: 68.9, folds: [70.5, 73.3, 68.4, 63.4]}
  - {name: "FECANet, ResNet-50, 5-shot", miou: 70.0, folds: [72.9, 74.0, 65.2, 67.8]}
  - {name: "HDMNet, ResNet-50, 5-shot", miou: 71.9, folds: [71.3, 76.2, 71.3, 68.5]}
  - {name: "QPENet, ResNet-50, 5-shot", miou: 68.8, folds: [68.4, 74.0, 67.4, 65.2]}
  - {name: "DGFPNet, ResNet-50, 5-shot", miou: 72.5, folds: [74.0, 76.3, 72.3, 67.5]}
  - {name: "PGMA-Net, CLIP ViT-B/16, 5-shot", miou: 74.6, folds: [74.5, 82.2, 67.2, 74.4]}
  - {name: "PI-CLIP, CLIP ViT-B/16, 5-shot", miou: 77.2, folds: [76.7, 83.8, 75.2, 73.2]}
  - {name: "Leng et al., CLIP ViT-B/16, 5-shot", miou: 75.5, folds: [75.3, 80.4, 75.4, 71.0]}
  - {name: "MTGNet, CLIP ViT-B/16, 5-shot", miou: 78.4, folds: [79.1, 82.7, 77.6, 74.0]}
