title: auto on the default backbone, with and without absent columns
description: >
  What train and adapt give with no settings, on all columns and with 40% of them gone. The
  unadapted model shows what training with masks does alone.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [ensemble]
methods:
  - source
  - {name: auto, objective: balanced_accuracy, label: auto (balanced_accuracy)}
  - {name: auto, objective: macro_f1, label: auto (macro_f1)}
decrements: [0, 0.4]
seeds: [0, 1, 2]
