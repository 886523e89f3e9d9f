# R's packages as plugins. Each reports the CPU time that it took, so the bridge's own cost is not counted against it.
timed <- function(estimate, times) {
  estimate()
  seconds <- system.time(for (i in seq_len(times)) value <- estimate(), gcFirst = FALSE)
  list(estimate = value, seconds = (seconds[["user.self"]] + seconds[["sys.self"]]) / times)
}

idle <- function(data, setup) list(estimate = 0, se = 1)

lm_sandwich <- function(data, setup) timed(times = 50, function() {
  fit <- lm(setup$formulas$outcome, data)
  sandwich::vcovHC(fit, "HC2")
  coef(fit)[[setup$treatment]]
})

matchit <- function(data, setup) timed(times = 10, function() {
  weights <- MatchIt::matchit(as.formula(setup$formulas$propensity), data, replace = setup$params$replace)$weights
  diff(sapply(0:1, function(arm) weighted.mean(data$y, weights * (data$a == arm))))
})

sekhon <- function(data, setup) timed(times = 10, function() {
  logit <- predict(glm(setup$formulas$propensity, binomial, data))
  Matching::Match(data$y, data$a, logit, replace = setup$params$replace)$est[[1]]
})

lmtp <- function(data, setup) timed(times = 1, function() {
  fit <- if (setup$params$method == "sdr") lmtp::lmtp_sdr else lmtp::lmtp_tmle
  later <- if (length(setup$treatment) > 1) list(NULL, "l")
  result <- fit(data, setup$treatment, setup$outcome, baseline = setup$covariates, time_vary = later, mtp = TRUE,
                shift = function(data, trt) data[[trt]] + 0.3, outcome_type = "continuous", folds = setup$params$folds,
                learners_outcome = "SL.glm", learners_trt = "SL.glm",
                control = lmtp::lmtp_control(.learners_outcome_folds = 2, .learners_trt_folds = 2))
  result$estimate@x
})
