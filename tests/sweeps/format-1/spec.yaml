title: tabtide
description: ''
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
models: null
workers: 1
threads: 1
gpus: 0.0
provenance:
  format: 1
  packages: {tabtide: 0.1.0, torch: 2.13.0+cpu, numpy: 2.4.6, pandas: 3.1.2, 
      scikit-learn: 1.9.1, lightgbm: 4.7.0, ray: 2.61.0}
  data: {iris: b6b77b103d3a2219851151d99b3199dcf12d1f1926fa32794151844922803ed2}
  notes: []
space:
  alpha:
    values: [0.2, 0.8]
    low: null
    high: null
    log: false
    steps: null
    when: {}
search: grid
trials: null
early_stopping: false
select: source_validation
metric: macro_f1
unlabelled: null
search_seed: 0
parallel: null
mlflow: null
