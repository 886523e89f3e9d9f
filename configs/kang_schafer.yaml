# The process of Kang and Schafer (2007), "Demystifying double robustness", Statistical Science 22.
name: kang_schafer
title: A mean with half of the outcomes missing, under right and wrong models
seed: 1
replicates: 1000

dgp:
  variables:
    z[1..4]: normal(0, 1)
    # What the analyst sees in place of z.
    x1: exp(z1 / 2)
    x2: z2 / (1 + exp(z1)) + 10
    x3: (z1 * z3 / 25 + 0.6)^3
    x4: (z2 + z4 + 20)^2
    missing: bernoulli(1 - expit(-z1 + 0.5*z2 - 0.25*z3 - 0.1*z4))
    y: normal(210 + 27.4*z1 + 13.7*(z2 + z3 + z4), 1)

roles: {censoring: missing, outcome: y}
estimands: [mean(y)]
grid:
  n: [200, 1000]

# Unbounded weights from the wrong model have such heavy tails that no population integrates them.
analysis: {clip: 0}
decomposition: false

scenarios:
  both_correct:    {outcome: "z[1..4]", censoring: "z[1..4]"}
  outcome_wrong:   {outcome: "x[1..4]", censoring: "z[1..4]"}
  censoring_wrong: {outcome: "z[1..4]", censoring: "x[1..4]"}
  both_wrong:      {outcome: "x[1..4]", censoring: "x[1..4]"}
estimators:
  ols: gcomp
  hajek: {method: ipw, normalize: true}
  aipw: aipw
  tmle: tmle
