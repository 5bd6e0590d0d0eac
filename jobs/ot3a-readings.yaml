title: The readings of OT3A
description: >
  Every combination of the paper's four main ambiguities, then one change at a time to the best.
  It scores the target's validation rows, which is how `ot3a` was chosen.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
split: ood_validation
backbones: [mlp]
seeds: [0, 1, 2]
methods:
  - source
  - {name: ot3a, pseudo_labels: argmax, quantiles: above, neighbourhood: mean_distance, model_estimate: mean}
  - {name: ot3a, pseudo_labels: argmax, quantiles: above, neighbourhood: mean_distance, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: argmax, quantiles: above, neighbourhood: nearest, model_estimate: mean}
  - {name: ot3a, pseudo_labels: argmax, quantiles: above, neighbourhood: nearest, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: argmax, quantiles: top, neighbourhood: mean_distance, model_estimate: mean}
  - {name: ot3a, pseudo_labels: argmax, quantiles: top, neighbourhood: mean_distance, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: argmax, quantiles: top, neighbourhood: nearest, model_estimate: mean}
  - {name: ot3a, pseudo_labels: argmax, quantiles: top, neighbourhood: nearest, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: relative, quantiles: above, neighbourhood: mean_distance, model_estimate: mean}
  - {name: ot3a, pseudo_labels: relative, quantiles: above, neighbourhood: mean_distance, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: relative, quantiles: above, neighbourhood: nearest, model_estimate: mean}
  - {name: ot3a, pseudo_labels: relative, quantiles: above, neighbourhood: nearest, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: relative, quantiles: top, neighbourhood: mean_distance, model_estimate: mean}
  - {name: ot3a, pseudo_labels: relative, quantiles: top, neighbourhood: mean_distance, model_estimate: rebalanced}
  - {name: ot3a, pseudo_labels: relative, quantiles: top, neighbourhood: nearest, model_estimate: mean}
  - {name: ot3a, pseudo_labels: relative, quantiles: top, neighbourhood: nearest, model_estimate: rebalanced}
  - {name: ot3a, confidence: margin}
  - {name: ot3a, affinity: knn}
  - {name: ot3a, space: features}
  - {name: ot3a, lr: 0}
  - {name: ot3a, lr: 1.0e-4}
  - {name: ot3a, lr: 1.0e-3, optimiser: sgd}
  - {name: ot3a, predict: after}
