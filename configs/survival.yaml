name: survival
title: Risk under sustained treatment, with confounding and informative censoring
seed: 1
replicates: 500

dgp:
  parameters: {T: 4}
  variables:
    W: bernoulli(0.5)
    L[0]: 0
    A[0]: 0
    for t in 1..T:
      L[t]: bernoulli(expit(-0.5 + 0.5*W + L[t-1] - 0.7*A[t-1]))
      A[t]: bernoulli(expit(-1.2 + 1.2*L[t] + 2*A[t-1]))
      C[t]: bernoulli(expit(-3 + L[t]))
      Y[t]: bernoulli(expit(-2.5 + 0.4*W + 1.2*L[t] - 0.5*A[t]))

roles:
  treatment: A[1..T]
  censoring: C[1..T]
  outcome: Y[1..T]
estimands:
  treated_by_2: mean(treated, time=2)
  treated_by_4: mean(treated)
  risk_ratio: rr(treated, control)
grid:
  n: [1000, 4000]

analysis:
  propensity: L[t] + A[t-1]
  censoring: L[t]
scenarios:
  outcome_saturated: {outcome: "W * L[t] * A[t]"}
  outcome_wrong: {outcome: "W + A[t]"}
estimators:
  naive: naive
  untargeted: gcomp
  ipw: {method: ipw, normalize: true}
  tmle: tmle
