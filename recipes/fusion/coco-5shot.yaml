# Every step has five supports. The 1-shot recipe's head serves five too.
# fss train --arch fusion --recipe coco-5shot
arch: fusion
extends: coco
train: {shots: 5}
