name: longitudinal
title: What does targeting add to sequential regression?
seed: 1
replicates: 500

dgp:
  parameters: {T: 3}
  variables:
    W: normal(0, 1)
    L[0]: 0
    A[0]: 0
    for t in 1..T:
      # Illness prompts treatment, and treatment prevents later illness.
      L[t]: bernoulli(expit(-0.3 + L[t-1] - 0.8*A[t-1]))
      A[t]: bernoulli(expit(-0.3 + 0.3*W + L[t]))
    Y: normal(W + sum(0.5*A[t] - L[t] for t in 1..T), 1)
  variants:
    poor_overlap:  # the well are seldom treated
      for t in 1..T:
        A[t]: bernoulli(expit(-2.5 + 0.3*W + 4*L[t]))

roles:
  treatment: A[1..T]
  outcome: Y
regimes:
  always: 1
  when_ill: L[t] == 1
  coin: bernoulli(0.5)
estimands:
  static: mean(always)
  dynamic: mean(when_ill)
  stochastic: mean(coin)
grid:
  n: [2000]
  variant: [base, poor_overlap]

# Under each regime, what follows time t depends on L[t] and A[t] alone, so their interaction makes the model right.
analysis:
  outcome: W + L[1..t] + A[1..t] + L[t]:A[t]
  propensity: W + L[t]
scenarios:
  both_correct: {}
  outcome_wrong: {outcome: "W + A[1..t]"}
  propensity_wrong: {propensity: W}
  both_wrong: {outcome: "W + A[1..t]", propensity: W}
estimators:
  untargeted: gcomp
  ipw: {method: ipw, normalize: true}
  tmle: tmle
