title: Every method on seven shifts and three streams
description: >
  Each method with its defaults, on the default MLP. A rival has one row with its own predictions,
  and one with the decision stage that auto has for balanced accuracy. No labels arrive.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [mlp]
methods:
  - {name: auto, objective: balanced_accuracy, label: auto (balanced_accuracy)}
  - {name: auto, objective: macro_f1, label: auto (macro_f1)}
  - {name: auto, objective: accuracy, label: auto (accuracy)}
  - tuned
  - source
  - {name: source, objective: balanced_accuracy, label: source (balanced_accuracy)}
  - ot3a
  - {name: ot3a, objective: balanced_accuracy, label: ot3a (balanced_accuracy)}
  - ot3a_printed
  - {name: ot3a_printed, objective: balanced_accuracy, label: ot3a_printed (balanced_accuracy)}
  - pl
  - {name: pl, objective: balanced_accuracy, label: pl (balanced_accuracy)}
  - ttt
  - {name: ttt, objective: balanced_accuracy, label: ttt (balanced_accuracy)}
  - tent
  - {name: tent, objective: balanced_accuracy, label: tent (balanced_accuracy)}
  - eata
  - {name: eata, objective: balanced_accuracy, label: eata (balanced_accuracy)}
  - sar
  - {name: sar, objective: balanced_accuracy, label: sar (balanced_accuracy)}
  - lame
  - {name: lame, objective: balanced_accuracy, label: lame (balanced_accuracy)}
  - ods
  - {name: ods, objective: balanced_accuracy, label: ods (balanced_accuracy)}
  - ftat
  - {name: ftat, objective: balanced_accuracy, label: ftat (balanced_accuracy)}
  - adaptable
  - {name: adaptable, objective: balanced_accuracy, label: adaptable (balanced_accuracy)}
  - distpfn
  - {name: distpfn, objective: balanced_accuracy, label: distpfn (balanced_accuracy)}
  - prior
  - {name: prior, objective: balanced_accuracy, label: prior (balanced_accuracy)}
  - balanced
  - {name: balanced, objective: balanced_accuracy, label: balanced (balanced_accuracy)}
  - em
  - {name: em, objective: balanced_accuracy, label: em (balanced_accuracy)}
  - bbse
  - {name: bbse, objective: balanced_accuracy, label: bbse (balanced_accuracy)}
streams: [shuffled, file, runs]
seeds: [0, 1, 2]
