# The data sets of configs/drtmle_drift.yaml, analysed by us and by cleverly. It needs --plugin cleverly_plugin.py.
name: cleverly_drift
seed: 20270102
replicates: 300

dgp:
  parameters:
    h: 1.15 * n^-0.125
    bandwidth: sqrt((1 + h^2)^2 - 1)
  variables:
    W[1..4]: normal(0, 1)
    A: bernoulli(expit(0.3*W1 - 0.2*W2 + 0.1*W3))
    Y: normal(2 + 1.5*A + W1 + 0.5*W2 - 0.8*W3 + 0.4*W4, 1)

roles: {treatment: A, outcome: Y}
grid:
  n: [2400]
decomposition: false

analysis:
  folds: 5
  outcome_fit: per_arm
  outcome_range: [-8, 14]
  propensity: W2 + W3
  reduced_outcome: gn
  reduced_propensity: Qn
estimators:
  ours:
    method: drtmle
    outcome: {learner: kernel, params: {additive: true, bandwidth: =bandwidth}}
  ours_twice:
    method: drtmle
    outcome: {learner: smoothed_twice, params: {bandwidth: =h}}
  cleverly: {method: cleverly_fit, params: {bandwidth: =bandwidth}}
  cleverly_twice: {method: cleverly_fit, params: {bandwidth: =h, twice: true}}
