# fss ablate --grid mtgnet-table4
title: "MTGNet Table IV: no text, one description, or several"
arch: mtgnet
cells:
  - {name: no text, set: {mtgnet.text: none}, paper: {miou: 72.71}}
  - {name: single text, set: {mtgnet.text: single}, paper: {miou: 77.25}}
  - {name: multi-text, set: {mtgnet.text: multi}, paper: {miou: 77.71}}
