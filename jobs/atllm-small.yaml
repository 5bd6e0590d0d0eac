title: ATLLM on SmolLM2-135M as columns go
description: >
  The feature-decrement paper's Figure 6 at a size for two CPU cores: ATLLM and the same model without
  augmentation, beside other backbones with and without masked training. For more panels, add
  tasks=[iris,heart,concrete].
tasks: [iris]
backbones:
  - &atllm
    name: atllm
    label: ATLLM
    base: HuggingFaceTB/SmolLM2-135M
    numbers: grades
    lr: 5.0e-4
    batch_size: 6
    epochs: 1
    epoch_steps: 120
  - {<<: *atllm, label: LLM, masking: false}
  - {name: lightgbm, label: lightgbm, masking: false}
  - {name: mlp, label: mlp, masking: false, averaging: 0}
  - {name: lightgbm, label: masked lightgbm}
  - {name: mlp, label: masked mlp}
methods: [source]
decrements:
  - 0
  - {share: [0.2, 0.4, 0.6, 0.8], draws: 3}
seeds: [0]
