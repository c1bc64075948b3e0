# A head for fss predict: it trains on every class, so it has no few-shot score on this data.
# fss train --arch fusion --recipe general
arch: fusion
extends: pascal
data: {hold_out: false}
