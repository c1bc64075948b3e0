# fss ablate --grid mtgnet-table5
title: "MTGNet Table V: one description or several, on complex classes"
arch: mtgnet
folds: [2, 3]
classes: [diningtable, person, pottedplant, sofa, train]
cells:
  - name: single text
    set: {mtgnet.text: single}
    paper: {diningtable: 45.59, person: 62.83, pottedplant: 55.18, sofa: 73.03, train: 76.98}
  - name: multi-text
    set: {mtgnet.text: multi}
    paper: {diningtable: 47.05, person: 72.56, pottedplant: 57.30, sofa: 75.12, train: 83.51}
