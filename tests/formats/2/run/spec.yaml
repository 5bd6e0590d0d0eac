title: tabtide
description: ''
batch_size: 512
objective: null
repair: null
coverage: null
label_delay: null
label_share: null
tasks: [iris]
backbones:
- {name: mlp, lr: 0.01, weight_decay: 0.01, batch_size: 512, epochs: 3, patience: 
    5, masking: true, averaging: 0.99, balanced: false, width: 8, depth: 2, 
    dropout: 0.0}
methods:
- {name: source}
imputers:
- {name: native}
streams: [shuffled]
decrements: [0.0]
faults: []
seeds: [0]
split: ood_test
shard_size: 16384
models: null
workers: 1
threads: 1
gpus: 0.0
provenance:
  format: 2
  packages: {tabtide: 0.2.0, torch: 2.13.0+cpu, numpy: 2.4.6, pandas: 3.1.2, 
      scikit-learn: 1.9.1, lightgbm: 4.7.0, ray: 2.61.0}
  data: {iris: b6b77b103d3a2219851151d99b3199dcf12d1f1926fa32794151844922803ed2}
  notes: []
