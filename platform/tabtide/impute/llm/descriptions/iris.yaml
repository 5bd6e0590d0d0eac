background: A botanist measured the flowers of three species of iris.
goal: Predict whether a flower is Iris setosa, Iris versicolor or Iris virginica.
columns:
  Sepal.Length: {meaning: Length of the sepal, unit: cm}
  Sepal.Width: {meaning: Width of the sepal, unit: cm}
  Petal.Length: {meaning: Length of the petal, unit: cm}
  Petal.Width: {meaning: Width of the petal, unit: cm}
