title: OT3A and its baselines on TableShift, with an MLP and a TabTransformer
description: >
  The OT3A paper's Table 7 and Figure 2: the runs of the ot3a job, on both of the paper's
  backbones. Every method here predicts its likeliest class, whatever the objective.
tasks: [heloc, voting, diabetes, assistments, readmission, lead]
backbones:
  - {name: mlp, masking: false, averaging: 0}
  - {name: tabtransformer, masking: false, averaging: 0}
methods:
  - source
  - {name: pl, optimiser: adamw, lr: 1.0e-4, steps: 1, episodic: true}
  - {name: ttt, optimiser: adamw, lr: 1.0e-5, steps: 10, episodic: true}
  - {name: tent, optimiser: adamw, lr: 1.0e-4, steps: 1, episodic: true}
  - {name: eata, optimiser: adamw, lr: 1.0e-5, steps: 10, episodic: true, min_share: 0}
  - {name: lame, affinity: rbf}
  - {name: ods, affinity: rbf, lr: 0}
  - {name: sar, optimiser: adamw, lr: 1.0e-3, steps: 1, episodic: true, min_share: 0}
  - ot3a_printed
  - ot3a
seeds: [0, 1, 2]
