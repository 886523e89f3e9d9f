"""A study file, or a data frame with a question, to the frozen model."""
