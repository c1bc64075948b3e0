# fss ablate --grid mfgnet-table1 --data VOCdevkit
title: "MFGNet Table 1: PASCAL-5i"
arch: mfgnet
benchmark: pascal
folds: [0, 1, 2, 3]
cells:
  - {name: "ResNet-50, 1-shot", set: {train.shots: 1}}
  - {name: "ResNet-50, 5-shot", set: {train.shots: 5}}
  - {name: "ResNet-101, 1-shot", set: {train.shots: 1, resnet.model: resnet101}}
  - {name: "ResNet-101, 5-shot", set: {train.shots: 5, resnet.model: resnet101}}
published:
  - {name: "CANet, ResNet-50, 1-shot", miou: 55.4, folds: [52.5, 65.9, 51.3, 51.9], fb_iou: 66.2}
  - {name: "BriNet, ResNet-50, 1-shot", miou: 57.1, folds: [56.5, 67.2, 51.6, 53.0]}
  - {name: "PFENet, ResNet-50, 1-shot", miou: 60.8, folds: [61.7, 69.5, 55.4, 56.3], fb_iou: 73.3}
  - {name: "CMN, ResNet-50, 1-shot", miou: 62.8, folds: [64.3, 70.0, 57.4, 59.4], fb_iou: 72.3}
  - {name: "HSNet, ResNet-50, 1-shot", miou: 64.0, folds: [64.3, 70.7, 60.3, 60.5], fb_iou: 76.7}
  - {name: "MANet, ResNet-50, 1-shot", miou: 60.3, folds: [62.0, 69.4, 51.8, 58.2], fb_iou: 71.4}
  - {name: "DCP, ResNet-50, 1-shot", miou: 62.8, folds: [63.8, 70.5, 61.2, 55.7], fb_iou: 75.6}
  - {name: "MFGNet, ResNet-50, 1-shot", miou: 64.7, folds: [64.4, 70.8, 63.4, 60.3], fb_iou: 76.4}
  - {name: "FWB, ResNet-101, 1-shot", miou: 56.2, folds: [51.3, 64.5, 56.7, 52.2]}
  - {name: "PFENet, ResNet-101, 1-shot", miou: 60.1, folds: [60.5, 69.4, 54.4, 55.9], fb_iou: 72.9}
  - {name: "DAN, ResNet-101, 1-shot", miou: 58.2, folds: [54.7, 68.6, 57.8, 51.6], fb_iou: 71.9}
  - {name: "HSNet, ResNet-101, 1-shot", miou: 66.2, folds: [67.3, 72.3, 62.0, 63.1], fb_iou: 77.6}
  - {name: "MANet, ResNet-101, 1-shot", miou: 61.2, folds: [63.9, 69.2, 52.5, 59.1], fb_iou: 71.4}
  - {name: "MFGNet, ResNet-101, 1-shot", miou: 66.5, folds: [66.1, 72.8, 64.9, 62.0], fb_iou: 76.8}
  - {name: "CANet, ResNet-50, 5-shot", miou: 57.1, folds: [55.5, 67.8, 51.9, 53.2], fb_iou: 69.6}
  - {name: "PFENet, ResNet-50, 5-shot", miou: 61.9, folds: [63.1, 70.7, 55.8, 57.9], fb_iou: 73.9}
  - {name: "CMN, ResNet-50, 5-shot", miou: 63.7, folds: [65.8, 70.4, 57.6, 60.8], fb_iou: 72.8}
  - {name: "HSNet, ResNet-50, 5-shot", miou: 69.5, folds: [70.3, 73.2, 67.4, 67.1], fb_iou: 80.6}
  - {name: "MANet, ResNet-50, 5-shot", miou: 64.3, folds: [66.0, 71.6, 55.1, 64.5], fb_iou: 75.2}
  - {name: "DCP, ResNet-50, 5-shot", miou: 67.8, folds: [67.2, 73.2, 66.4, 64.5], fb_iou: 79.7}
  - {name: "MFGNet, ResNet-50, 5-shot", miou: 68.0, folds: [67.3, 73.7, 66.2, 64.9], fb_iou: 79.3}
  - {name: "FWB, ResNet-101, 5-shot", miou: 59.9, folds: [54.8, 67.4, 62.2, 55.3]}
  - {name: "PFENet, ResNet-101, 5-shot", miou: 61.4, folds: [62.8, 70.4, 54.9, 57.6], fb_iou: 73.5}
  - {name: "DAN, ResNet-101, 5-shot", miou: 60.5, folds: [57.9, 69.0, 60.1, 54.9], fb_iou: 72.3}
  - {name: "HSNet, ResNet-101, 5-shot", miou: 70.4, folds: [71.8, 74.4, 67.0, 68.3], fb_iou: 80.6}
  - {name: "MANet, ResNet-101, 5-shot", miou: 64.5, folds: [67.0, 70.8, 54.8, 65.5], fb_iou: 74.1}
  - {name: "MFGNet, ResNet-101, 5-shot", miou: 68.7, folds: [67.6, 74.5, 67.2, 65.4], fb_iou: 79.6}
