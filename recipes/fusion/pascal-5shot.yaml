# Every step has five supports. The 1-shot recipe's head serves five too.
# fss train --arch fusion --recipe pascal-5shot
arch: fusion
extends: pascal
train: {shots: 5}
