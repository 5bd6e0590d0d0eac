"""From probabilities to what the user acts on: classes, intervals and sets."""
