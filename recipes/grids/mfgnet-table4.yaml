# fss ablate --grid mfgnet-table4
title: "MFGNet Table 4: which levels guide the decoder"
arch: mfgnet
cells:
  - {name: none, set: {mfgnet.guide_levels: []}, paper: {miou: 64.2}}
  - {name: mid + high, set: {mfgnet.guide_levels: [mid, high]}, paper: {miou: 63.9}}
  - {name: low + mid, set: {mfgnet.guide_levels: [low, mid]}, paper: {miou: 64.4}}
  - {name: high, set: {mfgnet.guide_levels: [high]}, paper: {miou: 62.8}}
  - {name: low, set: {mfgnet.guide_levels: [low]}, paper: {miou: 64.9}}
  - {name: low + mid + high, set: {mfgnet.guide_levels: [low, mid, high]}, paper: {miou: 65.7}}
