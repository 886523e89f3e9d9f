# R's fastest packages as learners, and a method that times one of them on the ten models of a 5-fold AIPW replicate.
.family <- function(probability) if (probability) "binomial" else "gaussian"

r_lasso <- function(x, y, probability) {
  fit <- glmnet::cv.glmnet(x, y, family = .family(probability), nfolds = 5, nlambda = 20, lambda.min.ratio = 1e-3)
  function(new) predict(fit, new, s = "lambda.min", type = "response")
}

r_forest <- function(x, y, probability) {
  # Our defaults: every feature is tried, and a leaf holds 5 rows, or more for a probability.
  rarer <- max(min(mean(y), 1 - mean(y)), 1 / length(y))
  leaf <- if (probability) max(min(round(sqrt(length(y) / rarer)), length(y) %/% 5), 5) else 5
  fit <- ranger::ranger(x = x, y = y, num.trees = 100, mtry = ncol(x), min.bucket = leaf, num.threads = 1,
                        oob.error = FALSE)
  function(new) predict(fit, new, num.threads = 1)$predictions
}

r_plain_forest <- function(x, y, probability) {
  fit <- ranger::ranger(x = x, y = if (probability) factor(y) else y, probability = probability, num.trees = 100,
                        num.threads = 1, oob.error = FALSE)
  function(new) as.matrix(predict(fit, new, num.threads = 1)$predictions)[, 1 + probability]
}

r_stepwise <- function(x, y, probability) {
  data <- data.frame(x, y = y)
  fit <- step(if (probability) glm(y ~ ., binomial, data) else lm(y ~ ., data), direction = "both", trace = 0)
  function(new) predict(fit, data.frame(new), type = "response")
}

r_gam <- function(x, y, probability) {
  terms <- ifelse(apply(x, 2, function(column) length(unique(column))) > 4, "s(%s, 2)", "%s")
  s <- gam::s
  fit <- gam::gam(reformulate(sprintf(terms, colnames(x)), "y"), .family(probability), data.frame(x, y = y))
  function(new) predict(fit, data.frame(new), type = "response")
}

r_glm <- function(x, y, probability) {
  family <- get(.family(probability))()
  slopes <- glm.fit(cbind(1, x), y, family = family)$coefficients
  function(new) family$linkinv(cbind(1, new) %*% slopes)
}

.member <- function(learner) function(Y, X, newX, family, ...) {
  predictor <- learner(as.matrix(X), Y, family$family == "binomial")
  list(pred = c(predictor(as.matrix(newX))), fit = predictor)
}

r_super_learner <- function(x, y, probability) {
  members <- lapply(c(m1 = r_glm, m2 = r_lasso, m3 = r_gam, m4 = r_forest), .member)
  fit <- SuperLearner::SuperLearner(y, data.frame(x), family = .family(probability), SL.library = names(members),
                                    cvControl = list(V = 5), env = list2env(members, parent = asNamespace("SuperLearner")))
  function(new) sapply(fit$fitLibrary, function(member) c(member(new))) %*% fit$coef
}

# glmnet on a basis that is handed to it, with our penalties.
r_on_basis <- function(x, y, probability) {
  if (mean(x != 0) < 0.1) x <- Matrix::Matrix(x, sparse = TRUE)
  start <- proc.time()
  fit <- glmnet::cv.glmnet(x, y, family = .family(probability), nfolds = 5, nlambda = 33, lambda.min.ratio = 1e-4,
                           standardize = FALSE)
  function(new) if (nrow(new) == 1) .since(start) else predict(fit, new, s = "lambda.min", type = "response")
}

.since <- function(start) sum((proc.time() - start)[c("user.self", "sys.self")])

ten_models <- function(data, setup) {
  learner <- get(setup$params$learner)
  x <- as.matrix(data[setup$covariates])
  a <- data[[setup$treatment]]
  y <- data[[setup$outcome]]
  start <- proc.time()
  for (fold in unique(setup$folds)) {
    out <- setup$folds == fold
    learner(x[!out, ], a[!out], TRUE)(x[out, ])
    outcome <- learner(cbind(x, a)[!out, ], y[!out], all(y %in% 0:1))
    outcome(rbind(cbind(x[out, ], a = 0), cbind(x[out, ], a = 1)))
  }
  list(estimate = 0, seconds = .since(start))
}
