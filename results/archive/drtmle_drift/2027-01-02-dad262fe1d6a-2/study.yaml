# The cell "q-drift" of the cleverly package's archived DR-TMLE coverage study (repository esbraun/cleverly-tmle).
name: drtmle_drift
title: TMLE and DR-TMLE with an oversmoothed outcome model and a wrong propensity model
seed: 20270102
replicates: 300

dgp:
  parameters:
    # The source smooths twice with the width h. One pass of this bandwidth shrinks a slope equally.
    h: 1.15 * n^-0.125
    bandwidth: sqrt((1 + h^2)^2 - 1)
  variables:
    W[1..4]: normal(0, 1)
    A: bernoulli(expit(0.3*W1 - 0.2*W2 + 0.1*W3))
    Y: normal(2 + 1.5*A + W1 + 0.5*W2 - 0.8*W3 + 0.4*W4, 1)

roles: {treatment: A, outcome: Y}
estimands: [ate]
grid:
  n: [600, 1200, 2400]

analysis:
  folds: 5
  outcome_fit: per_arm
  outcome_range: [-8, 14]
  outcome:
    learner: kernel
    params: {additive: true, bandwidth: =bandwidth}
  propensity: W2 + W3  # wrong: it lacks W1
estimators:
  tmle: {fluctuation: covariate}
  drtmle_glm: {method: drtmle, reduced_outcome: gn, reduced_propensity: Qn}
  drtmle_default: drtmle
  drtmle_bivariate: {method: drtmle, reduction: bivariate, reduced_outcome: gn, reduced_propensity: Qn + gn}
