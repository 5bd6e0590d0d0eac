title: auto, one row at a time
description: Batches of one row against batches of 512. The objective is balanced accuracy.
tasks: [readmission, lead, diabetes_2020, bank, shoppers, hotel, wine]
backbones: [mlp]
methods:
  - {name: auto, batch_size: 512, label: 512 rows a batch}
  - {name: auto, batch_size: 1, label: one row a batch}
objective: balanced_accuracy
seeds: [0, 1, 2]
