# rand_hie.csv is an extract of the RAND Health Insurance Experiment (RAND Corporation; public domain), from the copy
# in statsmodels.datasets.randhie. The scheme follows Shaw and others (arXiv:2504.11740): the treatment is simulated too.
name: plasmode
title: A risk ratio in a real cohort, under right and wrong models
seed: 1
replicates: 1000

dgp:
  data: {file: rand_hie.csv, columns: [health, diseases, coinsurance]}
  parameters:
    risk: 0.1
    b0: solve(mean(y) == risk)
    effect: solve(rr == 1.5)
  variables:
    # Having a physical limitation and seeing a doctor are modelled on the file's own columns.
    a: bernoulli(fitted(limited ~ health + diseases + coinsurance))
    y: bernoulli(expit(b0 + logit(fitted(visited ~ health + diseases + coinsurance)) + effect*a))

roles: {treatment: a, outcome: y}
estimands: [rr]
grid:
  n: [1000, 4000]
  risk: [0.1, 0.4]

scenarios:
  both_correct:     {outcome: ., propensity: .}
  outcome_wrong:    {outcome: . - diseases, propensity: .}
  propensity_wrong: {outcome: ., propensity: . - diseases}
estimators:
  gcomp: gcomp
  hajek: {method: ipw, normalize: true}
  tmle: tmle
