# fss ablate --grid mfgnet-table3
title: "MFGNet Table 3: which levels have an SRM"
arch: mfgnet
cells:
  - {name: none, set: {mfgnet.srm_levels: []}, paper: {miou: 57.5}}
  - {name: mid + high, set: {mfgnet.srm_levels: [mid, high]}, paper: {miou: 63.1}}
  - {name: low + high, set: {mfgnet.srm_levels: [low, high]}, paper: {miou: 64.4}}
  - {name: low + mid, set: {mfgnet.srm_levels: [low, mid]}, paper: {miou: 58.5}}
  - {name: low, set: {mfgnet.srm_levels: [low]}, paper: {miou: 58.2}}
  - {name: high, set: {mfgnet.srm_levels: [high]}, paper: {miou: 63.6}}
  - {name: low + mid + high, set: {mfgnet.srm_levels: [low, mid, high]}, paper: {miou: 65.7}}
