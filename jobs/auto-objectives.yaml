title: auto for each objective, on three streams
description: >
  auto against the unadapted MLP and a rule that is tuned once. With split=id_test, the same on
  source rows that have not shifted.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [mlp]
methods:
  - source
  - tuned
  - {name: auto, objective: balanced_accuracy, label: auto (balanced_accuracy)}
  - {name: auto, objective: macro_f1, label: auto (macro_f1)}
  - {name: auto, objective: accuracy, label: auto (accuracy)}
streams: [shuffled, file, runs]
seeds: [0, 1, 2]
