title: A joint search over OT3A's settings
description: >
  Optuna searches the two thresholds, label propagation and the learning rate together, on the
  target's validation rows. The winner is then scored once on the test stream.
tasks: [readmission]
backbones: [mlp]
methods: [ot3a]
seeds: [0, 1, 2]
search: optuna
trials: 200
select: target_validation
space:
  tau_p: {low: 0.05, high: 0.95}
  tau_c: {low: 0.05, high: 0.95}
  alpha: {low: 0.05, high: 0.95}
  affinity: [rbf, knn]
  sigma: {low: 0.1, high: 10, log: true, when: {affinity: rbf}}
  k: {low: 3, high: 30, log: true, when: {affinity: knn}}
  lr: {low: 1.0e-6, high: 1.0e-3, log: true}
