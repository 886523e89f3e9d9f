name: base
seed: 1
replicates: 6
dgp:
  parameters:
    tau: 5
  variables:
    x1: bernoulli(0.5)
    x2: normal(0, 1)
    a: bernoulli(expit(-0.2 + 0.8*x1 + 0.6*x2))
    y: normal(tau*a + x1 + x2 + 1.5*x1*x2, 1)
roles:
  treatment: a
  outcome: y
estimands:
- ate
- mean(treated)
grid:
  n:
  - 200
analysis:
  folds: 2
  clip:
  - 0.01
  - 0.99
scenarios:
  one: {}
estimators:
- aipw
- tmle
decomposition: false
