title: OT3A's affinities by α (the paper's Table 2)
description: >
  The RBF affinity's σ and the kNN affinity's k, each with three values of α. The paper uses
  HELOC, which needs a data agreement: with its file in place, add tasks=heloc.
tasks: [shoppers]
backbones: [mlp]
methods: [ot3a]
seeds: [0, 1, 2]
search: grid
select: none
space:
  affinity: [rbf, knn]
  sigma: {values: [0.1, 0.5, 1.0, 2.5, 5.0], when: {affinity: rbf}}
  k: {values: [3, 5, 10, 15], when: {affinity: knn}}
  alpha: [0.2, 0.5, 0.8]
