# The recipe of fusion-fast. Like general, it trains on every class.
# fss train --arch fusion --recipe fast-general
arch: fusion
extends: fast
data: {hold_out: false}
