"""The weights that lead from the observed rows to a regime and a target population."""
