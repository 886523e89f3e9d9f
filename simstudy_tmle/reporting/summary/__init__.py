"""From rows to one line of measures for each setting, estimator and estimand."""
