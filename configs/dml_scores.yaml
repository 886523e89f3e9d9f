# The interactive regression model, with the process of DoubleML's make_irm_data.
name: dml_scores
title: Three scores for the ATE, with GLMs and with forests
seed: 1
replicates: 100

dgp:
  parameters:
    theta: 0.5
    p: 10
    r2: 0.5
    # The variance of the index, and the two slopes that give it the share r2.
    v: sum(sum(0.5^abs(j - k) / (j^2 * k^2) for k in 1..p) for j in 1..p)
    c_y: sqrt(r2 / ((1 - r2) * v))
    c_d: sqrt(pi^2 / 3 * r2 / ((1 - r2) * v))
  variables:
    X[1..p]: mvnormal(0, ar1(p, 0.5))
    index: sum(X[j] / j^2 for j in 1..p)
    D: bernoulli(expit(c_d * index))
    Y: normal(D * (theta + c_y * index), 1)

roles: {treatment: D, outcome: Y}
estimands: [ate]
grid:
  n: [1000]

analysis: {folds: 5, clip: [0.01, 0.99], outcome_fit: per_arm}
scenarios:
  glm: {}  # main terms, which are right here
  forest:
    outcome: &forest
      learner: forest
      params: {n_estimators: 100, max_depth: 5, min_samples_leaf: 2}
    propensity: *forest
estimators:
  regression: gcomp
  ipw: ipw
  doubly_robust: aipw
