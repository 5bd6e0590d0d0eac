title: Adaptation against the unadapted model
description: >
  A first run. In its own task, randhie, a model learns who visits a doctor under free care in the
  RAND Health Insurance Experiment, and is deployed on people who pay a share of the cost.
tasks: [randhie]
backbones: [mlp]
methods: [source, ot3a, auto]
seeds: [0, 1, 2]
