title: Late labels
description: >-
  auto, periodic retraining and online Platt scaling on the seven shift tasks, with a tenth of the
  labels, each 1,024 rows late, and with 90% prediction sets.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [ensemble]
streams: [file]
batch_size: 512
label_delay: 1024
label_share: 0.1
coverage: 0.9
methods:
  - source
  - {name: auto, label_share: 0, label: auto (no labels)}
  - auto
  - {name: retrain, every: 200}
  - online_platt
seeds: [0, 1, 2]
