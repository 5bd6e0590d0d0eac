title: Drift and absent columns together
description: >
  The default backbone with 40% of the columns gone. The unadapted model with no fill shows what
  training with masks does alone.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [ensemble]
methods:
  - source
  - {name: auto, objective: balanced_accuracy, label: auto (balanced_accuracy)}
  - {name: auto, objective: macro_f1, label: auto (macro_f1)}
  - ot3a
imputers: [native, mean]
decrements: [0.4]
seeds: [0, 1, 2]
