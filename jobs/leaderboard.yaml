title: Every method on seven shifts and three streams
description: >
  Each method with its defaults, on the default MLP. Only auto takes an objective, and it runs
  once for each; the others predict their likeliest class.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [mlp]
methods:
  - source
  - {name: auto, objective: balanced_accuracy, label: auto (balanced_accuracy)}
  - {name: auto, objective: macro_f1, label: auto (macro_f1)}
  - {name: auto, objective: accuracy, label: auto (accuracy)}
  - ot3a
  - ot3a_printed
  - pl
  - ttt
  - tent
  - eata
  - sar
  - lame
  - ods
  - ftat
  - adaptable
  - prior
  - balanced
  - em
  - bbse
streams: [shuffled, file, runs]
seeds: [0, 1, 2]
