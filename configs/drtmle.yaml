# The process of Benkeser, Carone, van der Laan and Gilbert (2017), Biometrika 104.
name: drtmle
title: Inference with a kernel outcome model and a wrong propensity model
seed: 1
replicates: 500

dgp:
  variables:
    W1: uniform(-2, 2)
    W2: bernoulli(0.5)
    A: bernoulli(expit(-W1 + 2*W1*W2))
    Y: bernoulli(expit(0.2*A - W1 + 2*W1*W2))

roles: {treatment: A, outcome: Y}
estimands: [ate]
grid:
  n: [500, 1000, 5000]

analysis:
  folds: 1  # as in the paper
  outcome_fit: per_arm
  outcome:  # consistent, but slower than 1/sqrt(n)
    learner: kernel
    params: {bandwidth: =n^-0.2}
  propensity: W1 + W2  # wrong: it lacks W1:W2
estimators:
  aipw: aipw
  tmle: tmle
  drtmle: drtmle
  drtmle_bivariate: {method: drtmle, reduction: bivariate}
