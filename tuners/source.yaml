title: A search over the MLP's source training
description: >
  Each trial trains a model of its own, and is scored on the source's validation rows. No target
  row has a say in the choice.
tasks: [readmission]
backbones: [mlp]
methods: [source]
search: optuna
trials: 48
select: source_validation
metric: log_loss
space:
  backbone_lr: {low: 3.0e-4, high: 3.0e-2, log: true}
  backbone_weight_decay: {low: 1.0e-4, high: 1, log: true}
  backbone_width: [64, 128, 256, 512]
  backbone_depth: {low: 1, high: 4}
  backbone_dropout: {low: 0, high: 0.5}
