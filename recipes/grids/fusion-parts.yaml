# fss ablate --grid fusion-parts --recipe quick
title: "fusion without each of its parts"
arch: fusion
cells:
  - {name: whole}
  - {name: no text, set: {fusion.cues: [words, prototype, matches]}}
  - {name: no text or vocabulary, set: {fusion.cues: [prototype, matches]}}
  - {name: no prototypes, set: {fusion.cues: [text, words, matches]}}
  - {name: no cell matches, set: {fusion.cues: [text, words, prototype]}}
  - {name: no shape features, set: {fusion.shapes: 0}}
  - {name: no rounds or shape features, set: {fusion.shapes: 0, fusion.rounds: 0}}
  - {name: no upsampler, set: {fusion.upsample: false}}
