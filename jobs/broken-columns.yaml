title: What a broken column costs, with and without repairs
description: >
  The most important column breaks halfway along the stream. The unadapted model and auto are each
  run with the checks only reporting, and with repairs.
tasks: [electricity, bank, shoppers, hotel, wine, abalone, bike]
methods:
  - source
  - {name: source, label: source repaired, repair: true}
  - {name: auto, label: auto unrepaired, repair: false}
  - auto
faults:
  - {kind: unit, factor: 100}
  - {kind: unit, factor: 0.001}
  - {kind: unit, factor: 1.8, offset: 32}
  - {kind: swap}
  - {kind: stuck}
  - {kind: code}
  - {kind: noise}
  - {kind: rename}
seeds: [0, 1, 2]
