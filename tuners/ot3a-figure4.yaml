title: How OT3A depends on each setting (the paper's Figure 4)
description: >
  The two thresholds, the batch size and the learning rate, each varied alone. The paper uses
  Voting, which needs a data agreement: with its file in place, add tasks=voting.
tasks: [shoppers]
backbones: [mlp]
methods: [ot3a]
seeds: [0, 1, 2]
search: one_at_a_time
select: none
space:
  tau_p: [0.1, 0.25, 0.5, 0.7, 0.9]
  tau_c: [0.1, 0.3, 0.5, 0.7, 0.9]
  batch_size: [64, 128, 256, 512, 1024]
  lr: [1.0e-6, 1.0e-5, 1.0e-4, 1.0e-3, 1.0e-2]
