title: Models' own handling of absent columns against random values
description: >
  The feature-decrement paper's Figure 1. CatBoost takes an absent number for the smallest, XGBoost
  sends it down a default branch, TabTransformer has a category for it, and the MLP gets zero.
tasks: [credit, electricity, heart, iris, eyemovements, abalone, bike, concrete, laptop]
backbones:
  - {name: catboost, masking: false}
  - {name: xgboost, masking: false}
  - {name: tabtransformer, masking: false, averaging: 0}
  - {name: mlp, masking: false, averaging: 0}
methods: [source]
imputers: [native, zero, random]
decrements:
  - 0
  - {share: [0.2, 0.4, 0.6, 0.8], draws: 3}
seeds: [0, 1, 2]
batch_size: 8192
