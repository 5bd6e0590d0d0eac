title: ATLLM on Llama-3-8B as columns go
description: >
  The feature-decrement paper's Figure 6, at its 30 epochs and learning rate of 1e-5, and with models
  trained on masked rows beside its own comparisons. It is sized for one four-GPU node of
  cluster.yaml. Llama 3 is gated: accept its licence, and set HF_TOKEN on every node.
tasks: [credit, electricity, heart, iris, eyemovements, abalone, bike, concrete, laptop]
backbones:
  - &atllm
    name: atllm
    label: ATLLM
    base: meta-llama/Meta-Llama-3-8B
    numbers: digits
    lr: 1.0e-5
    epochs: 30
    patience: 30
    min_epoch_steps: 1
    precision: bf16
    zero: 2
  - {<<: *atllm, label: LLM, masking: false}
  - {name: catboost, label: catboost, masking: false}
  - {name: xgboost, masking: false}
  - {name: mlp, label: mlp, masking: false, averaging: 0}
  - tabpfn
  - tabpfn_v2
  - {name: ft_transformer, masking: false, averaging: 0}
  - {name: switchtab, masking: false, averaging: 0}
  - {name: tabnet, masking: false, averaging: 0}
  - {name: tabtransformer, masking: false, averaging: 0}
  - {name: tabr, masking: false, averaging: 0}
  - {name: tangos, masking: false, averaging: 0}
  - {name: catboost, label: masked catboost}
  - {name: mlp, label: masked mlp}
methods: [source]
decrements:
  - 0
  - {share: [0.2, 0.4, 0.6, 0.8], draws: 3}
seeds: [0]
batch_size: 8192
workers: 4
gpus: 1
threads: 10  # more than a one-GPU node has, so that all the work lands on the 48 GB cards
