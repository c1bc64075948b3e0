# fss ablate --grid mtgnet-figure10
# The paper plots these scores without listing them. It finds 0.73 best, with losses below 0.5 and above 0.8.
title: "MTGNet Figure 10: the threshold of TSP"
arch: mtgnet
folds: [0, 1, 2, 3]
reference: tau=0.73
cells:
  - {name: tau=0.3, set: {mtgnet.tau: 0.3}}
  - {name: tau=0.4, set: {mtgnet.tau: 0.4}}
  - {name: tau=0.5, set: {mtgnet.tau: 0.5}}
  - {name: tau=0.6, set: {mtgnet.tau: 0.6}}
  - {name: tau=0.7, set: {mtgnet.tau: 0.7}}
  - {name: tau=0.73, set: {mtgnet.tau: 0.73}}
  - {name: tau=0.8, set: {mtgnet.tau: 0.8}}
  - {name: tau=0.9, set: {mtgnet.tau: 0.9}}
