title: LLM-IMPUTE on eleven models and nine tables
description: >
  The feature-decrement paper's Table 2 and Figure 5, with plainly trained models. The values come
  from the recorded, model-written replies, and no endpoint is called. As in the paper, a value
  outside the source's range is used.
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
imputers:
  - native
  - zero
  - mean
  - conditional
  - {name: llm, reply: recorded, outside: use}
decrements:
  - {share: [0.2, 0.4, 0.6, 0.8], draws: 3}
seeds: [0, 1, 2]
batch_size: 8192
