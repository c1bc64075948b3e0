# About a minute a fold on two cores, once the features are cached.
# fss train --arch fusion --recipe quick --fold all
arch: fusion
extends: pascal
train: {max_episodes: 1200, views: 1}
