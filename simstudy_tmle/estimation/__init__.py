"""Nuisance fits to estimates, influence functions and standard errors."""
