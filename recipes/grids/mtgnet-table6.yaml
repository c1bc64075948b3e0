# fss ablate --grid mtgnet-table6
# Train is a test class of fold 3, so all cells share one training.
title: "MTGNet Table VI: descriptions of train"
arch: mtgnet
folds: [3]
classes: [train]
cells:
  - {name: "1", set: {eval.descriptions: {train: [&1 train]}}, paper: {train: 76.98}}
  - {name: "2", set: {eval.descriptions: {train: [&2 "a train's locomotive"]}}, paper: {train: 82.93}}
  - name: "3"
    set: {eval.descriptions: {train: [&3 a train has a long and rectangular body with multiple connected cars]}}
    paper: {train: 80.47}
  - {name: 1 + 2, set: {eval.descriptions: {train: [*1, *2]}}, paper: {train: 82.77}}
  - {name: 1 + 3, set: {eval.descriptions: {train: [*1, *3]}}, paper: {train: 80.68}}
  - {name: 2 + 3, set: {eval.descriptions: {train: [*2, *3]}}, paper: {train: 83.08}}
  - {name: 1 + 2 + 3, set: {eval.descriptions: {train: [*1, *2, *3]}}, paper: {train: 83.51}}
