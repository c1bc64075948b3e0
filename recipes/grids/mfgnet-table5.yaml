# fss ablate --grid mfgnet-table5
title: "MFGNet Table 5: ways of guiding the decoder"
arch: mfgnet
cells:
  - {name: none, set: {mfgnet.guide_levels: []}, paper: {miou: 64.2}}
  - {name: "concat, three levels", set: {mfgnet.guide: concat, mfgnet.guide_levels: [low, mid, high]}, paper: {miou: 61.1}}
  - {name: "product, three levels", set: {mfgnet.guide: product, mfgnet.guide_levels: [low, mid, high]}, paper: {miou: 63.6}}
  - {name: "matmul, three levels", set: {mfgnet.guide: matmul, mfgnet.guide_levels: [low, mid, high]}, paper: {miou: 64.4}}
  - {name: "limited, three levels", set: {mfgnet.guide: limited, mfgnet.guide_levels: [low, mid, high]}, paper: {miou: 65.7}}
  - {name: "concat, low level", set: {mfgnet.guide: concat, mfgnet.guide_levels: [low]}, paper: {miou: 62.5}}
  - {name: "product, low level", set: {mfgnet.guide: product, mfgnet.guide_levels: [low]}, paper: {miou: 63.3}}
  - {name: "matmul, low level", set: {mfgnet.guide: matmul, mfgnet.guide_levels: [low]}, paper: {miou: 63.1}}
  - {name: "limited, low level", set: {mfgnet.guide: limited, mfgnet.guide_levels: [low]}, paper: {miou: 64.9}}
