title: Doctor's visits, from free care to cost sharing
description: >
  A model learns who visits a doctor under free care in the RAND Health Insurance Experiment, and
  is deployed on people who pay a share of the cost.
tasks: [randhie]
backbones: [mlp]
methods: [source, ot3a]
seeds: [0, 1, 2]
