# fss ablate --grid mtgnet-table3
title: "MTGNet Table III: MTPR, TAFF and FCWA"
arch: mtgnet
cells:
  - {name: baseline, set: {mtgnet.mtpr: false, mtgnet.taff: false, mtgnet.fcwa: false}, paper: {miou: 71.00}}
  - {name: MTPR, set: {mtgnet.mtpr: true, mtgnet.taff: false, mtgnet.fcwa: false}, paper: {miou: 74.77}}
  - {name: MTPR + TAFF, set: {mtgnet.mtpr: true, mtgnet.taff: true, mtgnet.fcwa: false}, paper: {miou: 75.87}}
  - {name: MTPR + TAFF + FCWA, set: {mtgnet.mtpr: true, mtgnet.taff: true, mtgnet.fcwa: true}, paper: {miou: 77.71}}
