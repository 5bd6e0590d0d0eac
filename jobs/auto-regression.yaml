title: auto on quantities, with absent columns
description: >
  Plainly trained backbones get their absent columns predicted from the others. A backbone that was
  trained with masks is left as it is.
tasks: [abalone, bike, concrete, laptop]
backbones:
  - {name: mlp, masking: false, averaging: 0, label: plain mlp}
  - {name: lightgbm, masking: false, label: plain lightgbm}
methods: [source, auto]
decrements: [0.2, 0.4, 0.6, 0.8]
seeds: [0, 1, 2]
