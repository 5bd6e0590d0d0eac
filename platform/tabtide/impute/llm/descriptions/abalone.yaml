background: >
  Marine biologists measured and weighed blacklip abalone in Tasmania, and counted the rings in
  each shell to tell its age. The publisher divided all lengths and weights by 200.
goal: Predict an abalone's age, as its number of rings.
columns:
  Sex: {meaning: Sex of the abalone, categories: [male, female, infant]}
  Length: {meaning: Longest measurement of the shell, unit: mm divided by 200}
  Diameter: {meaning: Measurement of the shell at right angles to its length, unit: mm divided by 200}
  Height: {meaning: Height with the meat in the shell, unit: mm divided by 200}
  Weight: {meaning: Weight of the whole abalone, unit: grams divided by 200}
  Shucked weight: {meaning: Weight of the meat, unit: grams divided by 200}
  Viscera weight: {meaning: Weight of the gut after bleeding, unit: grams divided by 200}
  Shell weight: {meaning: Weight of the dried shell, unit: grams divided by 200}
