"""Fit and predict, for a block of data sets and all their folds at once."""
