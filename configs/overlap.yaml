name: overlap
title: The overlap effect against the average effect, as overlap fails
seed: 1
replicates: 1000

dgp:
  parameters:
    separation: 1   # how strongly the covariates decide the treatment
  variables:
    x1: normal(0, 1)
    x2: bernoulli(0.5)
    a: bernoulli(expit(-1 + separation * (x1 + x2 - 0.5)))
    y: normal(a * (1 + 0.5*x1) + x1 + x2, 1)

roles: {treatment: a, outcome: y}
estimands: [ate, ato]
grid:
  n: 1000
  separation: [0.5, 1, 2, 3]

# Both models are right throughout.
analysis: {outcome: a*x1 + x2, propensity: x1 + x2}
estimators:
  weighting: {method: ipw, normalize: true}
  aipw: aipw
