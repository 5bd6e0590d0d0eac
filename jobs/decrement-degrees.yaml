title: What plainly trained models lose as columns go
description: >
  The feature-decrement paper's Figure 2: each model's score with and without all columns, under
  its own handling of absent columns and under zero fill.
tasks: [credit, electricity, heart, iris, eyemovements, abalone, bike, concrete, laptop]
backbones:
  - {name: catboost, masking: false}
  - {name: xgboost, masking: false}
  - {name: mlp, masking: false, averaging: 0}
  - {name: tabpfn, masking: false}
  - {name: tabpfn_v2, masking: false}
  - {name: ft_transformer, masking: false, averaging: 0}
  - {name: switchtab, masking: false, averaging: 0}
  - {name: tabnet, masking: false, averaging: 0}
  - {name: tabtransformer, masking: false, averaging: 0}
  - {name: tabr, masking: false, averaging: 0}
  - {name: tangos, masking: false, averaging: 0}
methods: [source]
imputers: [native, zero]
decrements:
  - 0
  - {share: [0.2, 0.4, 0.6, 0.8], draws: 3}
seeds: [0, 1, 2]
batch_size: 8192
