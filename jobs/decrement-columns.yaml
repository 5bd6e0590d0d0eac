title: Which columns a model can do without
description: >
  Columns are removed one at a time, at random, and from the least or the most important on.
tasks: [credit, electricity, heart, iris, eyemovements, abalone, bike, concrete, laptop]
backbones:
  - {name: xgboost, masking: false}
methods: [source]
imputers: [mean, conditional]
decrements:
  - 0
  - {each: true}
  - {share: [0.2, 0.4, 0.6, 0.8], draws: 3}
  - {share: [0.2, 0.4, 0.6, 0.8], order: least}
  - {share: [0.2, 0.4, 0.6, 0.8], order: most}
seeds: [0, 1, 2]
batch_size: 8192
