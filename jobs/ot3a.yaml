title: OT3A and its baselines on TableShift, with an MLP
description: >
  The OT3A paper's Tables 1 and 6 and Figures 1 and 3, with the baselines set as in its appendix
  B.2. Every method here predicts its likeliest class, whatever the objective. You bring the files
  of heloc, voting, diabetes and assistments; without them, add tasks=[readmission,lead].
tasks: [heloc, voting, diabetes, assistments, readmission, lead]
backbones:
  - {name: mlp, masking: false, averaging: 0}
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
