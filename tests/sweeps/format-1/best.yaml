title: tabtide
description: 'The winner, trial 0: macro_f1, by source_validation.'
tasks: [iris]
backbones:
- {name: mlp, lr: 0.01, weight_decay: 0.01, batch_size: 512, epochs: 2, patience: 
    5, masking: true, averaging: 0.99, balanced: false, width: 8, depth: 2, 
    dropout: 0.0}
methods:
- {name: ot3a, tau_p: 0.25, tau_c: 0.7, alpha: 0.5, affinity: rbf, sigma: 1.0, k: 
    10, pseudo_labels: relative, quantiles: top, confidence: probability, 
    neighbourhood: nearest, neighbours: 10, space: inputs, model_estimate: 
    rebalanced, optimiser: adam, lr: 1e-05, predict: before, cfp: true, csp: 
    true, em: true, pl: true}
imputers:
- {name: native}
streams: [shuffled]
decrements: [0.0]
seeds: [0]
batch_size: 512
objective: macro_f1
split: ood_test
shard_size: 16384
workers: 1
threads: 1
gpus: 0.0
