title: auto on the default backbone
description: What train and adapt give on the seven shift tasks.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [ensemble]
methods:
  - source
  - {name: auto, objective: balanced_accuracy, label: auto (balanced_accuracy)}
  - {name: auto, objective: macro_f1, label: auto (macro_f1)}
seeds: [0, 1, 2]
