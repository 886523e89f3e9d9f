# A study to start from. `simstudy-tmle check FILE` previews it, and `simstudy-tmle run FILE` runs it.
title: Does a wrong outcome model matter?
seed: 1
replicates: 500

# The data-generating process, in time order. True values and true models are derived from it.
dgp:
  parameters:
    effect: 1
  variables:
    age: normal(0, 1)
    smoker: bernoulli(0.3)
    a: bernoulli(expit(0.5*age + 0.8*smoker - 0.3))
    y: normal(effect*a + age + 0.5*age^2 + smoker, 1)

roles: {treatment: a, outcome: y}
estimands: [ate]

# Every combination is a cell. Any parameter can be a key too.
grid:
  n: [200, 1000]

# Settings for all; a scenario or an estimator can override them.
analysis:
  propensity: age + smoker

# Models are R formulas, or learners such as {learner: forest}.
scenarios:
  outcome_right: {outcome: a + age + I(age^2) + smoker}
  outcome_wrong: {outcome: a + smoker}

estimators: [gcomp, ipw, aipw, tmle]
