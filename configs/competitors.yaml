name: competitors
title: The usual competitors, over overlap and misspecification
seed: 1
replicates: 1000

dgp:
  parameters:
    separation: 1   # how strongly the covariates decide the treatment
  variables:
    x1: normal(0, 1)
    x2: uniform(-2, 2)
    a: bernoulli(expit(separation * (0.6*x1 + 0.4*x2 + 0.3*(x2^2 - 4/3))))
    y: normal(a + x1 + 0.5*x2 + 0.5*x2^2, 1)

roles: {treatment: a, outcome: y}
estimands: [ate]
grid:
  n: 1000
  separation: [1, 2.5]

# A wrong model leaves out the square.
scenarios:
  both_right:       {outcome: a + x1 + x2 + I(x2^2), propensity: x1 + x2 + I(x2^2)}
  outcome_wrong:    {outcome: a + x1 + x2,           propensity: x1 + x2 + I(x2^2)}
  propensity_wrong: {outcome: a + x1 + x2 + I(x2^2), propensity: x1 + x2}
estimators:
  regression: regression
  matching: matching
  stratification: stratification
  weighting: {method: ipw, normalize: true}
  truncated: {method: ipw, normalize: true, truncate: 0.99}
  trimmed: {method: ipw, normalize: true, trim: 0.1}
  entropy: {method: ipw, balance: entropy}
  cbps: {method: ipw, balance: cbps}
  weighted_gcomp: {method: gcomp, weighted: true}
  aipw: aipw
  tmle: tmle
