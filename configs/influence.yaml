name: influence
title: Does the empirical influence approach the efficient one?
seed: 1
replicates: 100

dgp:
  variables:
    x: normal(0, 1)

estimands:
  mean: mean(x)
  median: quantile(x, 0.5)
grid:  # 20 sizes, evenly spaced on a log axis
  n: [10, 14, 21, 30, 43, 62, 89, 127, 183, 264, 379, 546, 785, 1129, 1624, 2336, 3360, 4833, 6952, 10000]

estimators: [plugin]
decomposition: false
empirical_influence: true
