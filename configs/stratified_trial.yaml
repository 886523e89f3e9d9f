name: stratified_trial
title: What covariate adjustment saves in a stratified trial
seed: 1
replicates: 4000

dgp:
  parameters:
    b0: solve(mean(control) == 0.4)
    effect: solve(ate == -0.12)
  variables:
    stage: categorical(0.4, 0.35, 0.25)
    sex: bernoulli(0.5)
    score: normal(0, 1)
    a: allocate(0.5, by=[stage, sex], block=4)
    y: bernoulli(expit(b0 + 1.2*stage + 0.4*sex + 1.2*score + effect*a))

roles: {treatment: a, outcome: y, strata: [stage, sex]}
estimands: [ate]
grid:
  n: [300, 400, 500, 600, 700, 800]

decomposition: false
analysis: {propensity: 1}
estimators:
  ignoring_strata: {method: naive, design: ignore}
  unadjusted: naive
  adjusted: {method: aipw, outcome: a + factor(stage) + sex + score}
