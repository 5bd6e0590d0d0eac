background: >
  Laboratories mixed high-performance concrete to many recipes, cured the samples for various
  times, and crushed them.
goal: Predict a sample's compressive strength in megapascals.
columns:
  cement: {meaning: Cement in the mix, unit: kg per cubic metre}
  slag: {meaning: Blast-furnace slag in the mix, unit: kg per cubic metre}
  flyash: {meaning: Fly ash in the mix, unit: kg per cubic metre}
  water: {meaning: Water in the mix, unit: kg per cubic metre}
  superplasticizer: {meaning: Superplasticiser in the mix, unit: kg per cubic metre}
  coarseaggregate: {meaning: Coarse aggregate in the mix, unit: kg per cubic metre}
  fineaggregate: {meaning: Fine aggregate in the mix, unit: kg per cubic metre}
  age: {meaning: Age of the sample when it was tested, unit: days}
