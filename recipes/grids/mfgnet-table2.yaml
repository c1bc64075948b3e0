# fss ablate --grid mfgnet-table2 --data coco
title: "MFGNet Table 2: COCO-20i"
arch: mfgnet
benchmark: coco
folds: [0, 1, 2, 3]
cells:
  - {name: "ResNet-50, 1-shot", set: {train.shots: 1}}
  - {name: "ResNet-50, 5-shot", set: {train.shots: 5}}
  - {name: "ResNet-101, 1-shot", set: {train.shots: 1, resnet.model: resnet101}}
  - {name: "ResNet-101, 5-shot", set: {train.shots: 5, resnet.model: resnet101}}
published:
  - {name: "BriNet, ResNet-50, 1-shot", miou: 34.4, folds: [32.9, 36.2, 37.4, 30.9]}
  - {name: "CMN, ResNet-50, 1-shot", miou: 39.3, folds: [37.9, 44.8, 38.7, 35.6], fb_iou: 61.7}
  - {name: "HSNet, ResNet-50, 1-shot", miou: 39.2, folds: [36.3, 43.1, 38.7, 38.7], fb_iou: 68.2}
  - {name: "MANet, ResNet-50, 1-shot", miou: 36.4, folds: [33.9, 40.6, 35.7, 35.2]}
  - {name: "DCP, ResNet-50, 1-shot", miou: 41.4, folds: [40.9, 43.8, 42.6, 38.3]}
  - {name: "MFGNet, ResNet-50, 1-shot", miou: 41.6, folds: [40.8, 45.5, 41.1, 39.1], fb_iou: 65.2}
  - {name: "FWB, ResNet-101, 1-shot", miou: 21.2, folds: [17.0, 18.0, 21.0, 28.9]}
  - {name: "DAN, ResNet-101, 1-shot", miou: 24.4, fb_iou: 62.3}
  - {name: "PFENet, ResNet-101, 1-shot", miou: 38.5, folds: [36.8, 41.8, 38.7, 36.7], fb_iou: 63.0}
  - {name: "HSNet, ResNet-101, 1-shot", miou: 41.2, folds: [37.2, 44.1, 32.4, 41.3], fb_iou: 69.1}
  - {name: "MFGNet, ResNet-101, 1-shot", miou: 41.7, folds: [41.0, 45.6, 40.6, 39.6], fb_iou: 65.6}
  - {name: "CMN, ResNet-50, 5-shot", miou: 43.1, folds: [42.0, 50.5, 41.0, 38.9], fb_iou: 63.3}
  - {name: "HSNet, ResNet-50, 5-shot", miou: 46.9, folds: [43.3, 51.3, 48.2, 45.0], fb_iou: 70.7}
  - {name: "MANet, ResNet-50, 5-shot", miou: 44.2, folds: [41.9, 49.1, 43.2, 42.7]}
  - {name: "DCP, ResNet-50, 5-shot", miou: 46.5, folds: [45.9, 49.7, 43.7, 46.7]}
  - {name: "MFGNet, ResNet-50, 5-shot", miou: 47.2, folds: [46.1, 52.3, 46.2, 44.3], fb_iou: 69.1}
  - {name: "FWB, ResNet-101, 5-shot", miou: 23.7, folds: [19.1, 21.5, 23.9, 30.1]}
  - {name: "DAN, ResNet-101, 5-shot", miou: 29.6, fb_iou: 63.9}
  - {name: "PFENet, ResNet-101, 5-shot", miou: 42.7, folds: [40.4, 46.8, 43.2, 40.5], fb_iou: 65.8}
  - {name: "HSNet, ResNet-101, 5-shot", miou: 49.5, folds: [45.9, 53.0, 51.8, 47.1], fb_iou: 72.4}
  - {name: "MFGNet, ResNet-101, 5-shot", miou: 47.1, folds: [46.5, 53.1, 45.6, 43.2], fb_iou: 69.1}
