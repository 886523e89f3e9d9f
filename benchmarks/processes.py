"""The processes that the benchmarks run."""

DML = {"folds": 5, "outcome_fit": "per_arm", "clip": [0.01, 0.99]}


def point(n, p, **keys):
    """A binary treatment with `p` correlated covariates."""
    index = "sum(X[j] / j^2 for j in 1..p)"
    variables = {
        "X[1..p]": "mvnormal(0, ar1(p, 0.5))",
        "A": f"bernoulli(expit(0.8 * {index}))",
        "Y": f"normal(A * (0.5 + 0.7 * {index}) + X2, 1)",
    }
    return _study(n, {"p": p}, variables, {"treatment": "A", "outcome": "Y"}) | keys


def untuned(n, p=5, **keys):
    """Skewed, discrete and bounded covariates and a binary outcome. Past the fifth they are correlated and idle."""
    idle = {f"Z[1..{p - 5}]": "logistic(0.3 * score, 1)"} if p > 5 else {}
    variables = {
        "age": "uniform(20, 80)",
        "income": "lognormal(0, 0.6)",
        "visits": "poisson(2)",
        "smoker": "bernoulli(0.3)",
        "score": "logistic(0.02 * age, 1)",
        **idle,
        "A": "bernoulli(expit(-1 + 0.02*age - 0.3*income + 0.2*smoker + 0.1*visits))",
        "Y": "bernoulli(expit(-2 + 0.6*A + 0.02*age + 0.3*sin(score) + 0.5*smoker - 0.2*income))",
    }
    return _study(n, {}, variables, {"treatment": "A", "outcome": "Y"}) | keys


def changed(before, after, roles):
    """Makes `untuned` with some variables before its treatment, and another treatment or outcome."""

    def process(n, p=5, **keys):
        study = untuned(n, p, **keys)
        variables = study["dgp"]["variables"]
        last = {name: variables.pop(name) for name in ("A", "Y")}
        variables |= before | last | after
        return study | {"roles": study["roles"] | roles}

    return process


SKEWED = "lognormal(0.3*A + 0.01*age + 0.2*smoker, 0.7)"
with_continuous_outcome = changed({}, {"Y": SKEWED}, {})
with_dose = changed({}, {"A": "logistic(0.02*age + 0.2*smoker, 0.5)", "Y": SKEWED}, {})
with_instrument = changed(
    {"V": "bernoulli(expit(0.01*age - 0.3))"}, {"A": "bernoulli(expit(2*V - 2 + 0.02*age))"}, {"instrument": "V"}
)
with_participation = changed({"S": "bernoulli(expit(1.5 - 0.02*age))"}, {}, {"participation": "S"})
with_clusters = changed({"site": "clusters(20)"}, {"A": "allocate(0.5, unit=site)"}, {"cluster": "site"})


def curved(n, **keys):
    """Five covariates with bends, a jump and interactions, which main terms miss."""
    variables = {
        "X[1..4]": "uniform(-2, 2)",
        "B": "bernoulli(0.4)",
        "A": "bernoulli(expit(0.6*sin(2*X1) + 0.3*X2*X3 + 0.5*B - 0.3))",
        "Y": "normal(A*(1 + 0.5*X1) + X2^2/2 + sin(2*X3) + B*(X4 > 0), 1)",
    }
    return _study(n, {}, variables, {"treatment": "A", "outcome": "Y"}) | keys


def over_time(n, times, **keys):
    block = {
        "L[t]": "normal(0.5*W + 0.3*L[t-1] - 0.4*A[t-1], 1)",
        "A[t]": "bernoulli(expit(0.4*L[t] + ifelse(t == 1, 0, stay*(2*A[t-1] - 1))))",
    }
    variables = {
        "W": "normal(0, 1)",
        "L[0]": 0,
        "A[0]": 0,
        "for t in 1..T": block,
        "Y": "bernoulli(expit(-0.5 + 0.3*W + 0.6*L[T] - 0.3*A[T]))",
    }
    parameters = {"T": times, "stay": "log(T)"}  # so that some rows follow each regime to the end
    return _study(n, parameters, variables, {"treatment": "A[1..T]", "outcome": "Y"}) | {"estimators": "tmle"} | keys


def survival(n, times, **keys):
    """Events and censoring under a treatment that follows a skewed marker. Nothing was tuned on it."""
    block = {
        "L[t]": "lognormal(0.2*W - 0.3*A[t-1], 0.5)",
        "A[t]": "bernoulli(expit(-1 + 0.6*L[t] + A[t-1]))",
        "C[t]": "bernoulli(expit(-3 + 0.2*L[t]))",
        "Y[t]": "bernoulli(expit(-2.5 + 0.4*L[t] + 0.3*W - 0.5*A[t]))",
    }
    variables = {"W": "uniform(-1, 1)", "A[0]": 0, "for t in 1..T": block}
    roles = {"treatment": "A[1..T]", "censoring": "C[1..T]", "outcome": "Y[1..T]"}
    return _study(n, {"T": times}, variables, roles) | {"estimators": "tmle"} | keys


def _study(n, parameters, variables, roles):
    dgp = {"parameters": parameters, "variables": variables}
    return {"replicates": 1, "dgp": dgp, "roles": roles, "grid": {"n": n}, "decomposition": False}
