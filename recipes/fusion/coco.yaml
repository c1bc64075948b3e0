# fss train --arch fusion --data coco --fold all
arch: fusion
extends: pascal
train: {max_episodes: 20000}
eval: {episodes: 5000}
