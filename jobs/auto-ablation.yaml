title: auto, one part at a time
description: >
  Each setting switches one part off. The objective is balanced accuracy; log loss shows what a part
  does for the probabilities.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [mlp]
methods:
  - source
  - {name: auto, label: auto}
  - {name: auto, calibrate: false, label: without calibrate}
  - {name: auto, mask: false, label: without mask}
  - {name: auto, blend: false, label: without blend}
  - {name: auto, reweight: false, label: without reweight}
  - {name: auto, track: false, label: without track}
  - {name: auto, guard: false, label: without guard}
  - {name: auto, calibrate: false, mask: false, blend: false, reweight: false, track: false, label: decisions alone}
objective: balanced_accuracy
streams: [shuffled, file, runs]
seeds: [0, 1, 2]
